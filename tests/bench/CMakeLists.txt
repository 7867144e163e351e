find_package(benchmark CONFIG REQUIRED)

# rowcall_benchmark(NAME library...): the program build/tests/bin/NAME, from NAME.cc. Link
# benchmark::benchmark_main or benchmark::benchmark for Google Benchmark.
function(rowcall_benchmark name)
  rowcall_program(${name} SOURCES ${name}.cc LIBRARIES ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

add_subdirectory(kernels)
rowcall_benchmark(read_table rowcall_core)
add_subdirectory(peers)
find_library(rocksdb_library rocksdb)
if(rocksdb_library)
  rowcall_benchmark(rocksdb_peer rowcall_loadtest ${rocksdb_library})
endif()
rowcall_benchmark(planning_bench rowcall_loadtest benchmark::benchmark_main)

# They run once, and the JSON library is slow to optimise.
rowcall_compile_alone(report_json.cc COMPILE_OPTIONS -O1)
rowcall_compile_alone(workload_file.cc COMPILE_OPTIONS -O1)

# The workloads are built in, so that the program needs no files beside it.
file(GLOB workloads CONFIGURE_DEPENDS workloads/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${workloads})
set(entries "")
foreach(path IN LISTS workloads)
  cmake_path(GET path STEM name)
  file(READ ${path} json)
  string(APPEND entries "BuiltIn{\"${name}\", R\"json(${json})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT built_in_workloads.inc CONTENT "@entries@" @ONLY)

rowcall_library(
  rowcall_loadtest
  FOLDERS .
  PUBLIC rowcall_flags rowcall_grpc_client
  PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(rowcall_loadtest PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

rowcall_program(rowcall-loadtest SOURCES main.cc LIBRARIES rowcall_loadtest)

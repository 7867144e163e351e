# Each NAME_fuzz.cc is a libFuzzer target. Without ROWCALL_FUZZ it is only compiled, so that it
# keeps up with the code and clang-tidy sees it.
add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(ROWCALL_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                             ${PROJECT_BINARY_DIR}/tests/bin)
  else()
    add_library(${name} OBJECT ${source})
    target_compile_options(${name} PRIVATE -O0)
  endif()
  target_link_libraries(${name} PRIVATE rowcall_core)
  rowcall_warnings(${name})
  add_dependencies(fuzzers ${name})
endforeach()
foreach(name csv_fuzz json_fuzz key_lines_fuzz npz_fuzz safetensors_fuzz table_file_fuzz
             word_vectors_fuzz)
  target_link_libraries(${name} PRIVATE spdlog::spdlog)
endforeach()

target_link_libraries(id_text_fuzz PRIVATE rowcall_loadtest)
target_link_libraries(lookup_request_fuzz PRIVATE rowcall_server rowcall_messages)
target_link_libraries(shard_exchange_fuzz PRIVATE rowcall_server rowcall_messages)
target_link_libraries(call_fuzz PRIVATE rowcall_net rowcall_messages)
target_link_libraries(frames_fuzz PRIVATE rowcall_net rowcall_messages)

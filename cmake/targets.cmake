# The kinds of target that the project has.

if(ROWCALL_SANITIZE)
  add_compile_options(-fsanitize=${ROWCALL_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${ROWCALL_SANITIZE})
endif()
if(ROWCALL_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

function(rowcall_warnings target)
  # Options and queries are built with designated initialisers that leave most fields out.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${ROWCALL_WERROR}>:-Werror>)
endfunction()

# Sets `variable` to the sources in the given folders, but for a program's main.cc.
function(rowcall_sources variable)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# rowcall_library(NAME FOLDERS folder... [PUBLIC library...] [PRIVATE library...])
function(rowcall_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PUBLIC;PRIVATE")
  rowcall_sources(sources ${arg_FOLDERS})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  rowcall_warnings(${name})
endfunction()

# rowcall_program(NAME SOURCES file... LIBRARIES library...)
function(rowcall_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  if(TARGET PkgConfig::tcmalloc)
    target_link_libraries(${name} PRIVATE PkgConfig::tcmalloc)
  endif()
  rowcall_warnings(${name})
endfunction()

# rowcall_test(FOLDER library...): the GoogleTest program FOLDER_test, from that folder.
function(rowcall_test folder)
  rowcall_sources(sources ${folder})
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main rapidcheck)
  # Optimising tests takes far longer than running them.
  target_compile_options(${folder}_test PRIVATE -O0)
  set_target_properties(${folder}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  ${PROJECT_BINARY_DIR}/tests/bin)
  rowcall_warnings(${folder}_test)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300)
endfunction()

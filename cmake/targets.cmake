# The kinds of target that the project has.

# Without this, GCC inlines no external function in position-independent code.
add_compile_options(-fno-semantic-interposition)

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
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    # Clang blames Rowcall for deprecated calls inside libstdc++ 12's own algorithms.
    target_compile_options(${target} PRIVATE -Wthread-safety -Wno-deprecated-declarations)
  else()
    # GCC takes the files of a unity build for headers, where private types would be a mistake, and
    # it misreads absl::InlinedVector's union.
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage -Wno-maybe-uninitialized)
  endif()
endfunction()

# rowcall_compile_alone(FILE [PROPERTY value]...): keeps a source out of its folder's unity file.
# It comes before the source's target.
function(rowcall_compile_alone file)
  set_source_files_properties(${file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON ${ARGN})
endfunction()

# Adds the sources in the given folders, but for a program's main.cc. In a unity build each folder
# is one file, so no two files in a folder may have the same private name. CMake's own unity files
# hold absolute paths, with which ccache could not serve another checkout.
function(rowcall_add_folders target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
    list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
    set(includes "")
    foreach(source IN LISTS sources)
      get_source_file_property(alone ${source} SKIP_UNITY_BUILD_INCLUSION)
      if(alone OR NOT ROWCALL_UNITY)
        target_sources(${target} PRIVATE ${source})
      else()
        file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
        string(APPEND includes "#include \"${path}\"  // NOLINT(bugprone-suspicious-include)\n")
      endif()
    endforeach()
    if(includes)
      string(MAKE_C_IDENTIFIER ${target}_${folder} name)
      file(CONFIGURE OUTPUT ${name}.unity.cc CONTENT "${includes}")
      target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.unity.cc)
    endif()
  endforeach()
endfunction()

# rowcall_library(NAME FOLDERS folder... [PUBLIC library...] [PRIVATE library...])
function(rowcall_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PUBLIC;PRIVATE")
  add_library(${name} STATIC)
  rowcall_add_folders(${name} ${arg_FOLDERS})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  rowcall_warnings(${name})
endfunction()

# rowcall_program(NAME SOURCES file... [FOLDERS folder...] LIBRARIES library...)
function(rowcall_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;FOLDERS;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  rowcall_add_folders(${name} ${arg_FOLDERS})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  if(TARGET PkgConfig::tcmalloc)
    target_link_libraries(${name} PRIVATE PkgConfig::tcmalloc)
  endif()
  rowcall_warnings(${name})
endfunction()

# rowcall_test(FOLDER library...): the GoogleTest program FOLDER_test, from that folder.
function(rowcall_test folder)
  add_executable(${folder}_test)
  rowcall_add_folders(${folder}_test ${folder})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main rapidcheck)
  # Optimising tests takes far longer than running them.
  target_compile_options(${folder}_test PRIVATE -O0)
  set_target_properties(${folder}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  ${PROJECT_BINARY_DIR}/tests/bin)
  rowcall_warnings(${folder}_test)
  add_dependencies(unit_tests ${folder}_test)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300)
endfunction()

# rowcall_shared_library(NAME FILE FOLDER library...): libFILE.so, for other people's processes. It
# exports only what FOLDER/exports.map lists. It is never unloaded, since its threads may be ending.
function(rowcall_shared_library name file folder)
  add_library(${name} SHARED)
  rowcall_add_folders(${name} ${folder})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--as-needed,-z,nodelete)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${file} LINK_DEPENDS ${exports}
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  rowcall_warnings(${name})
endfunction()

cmake_minimum_required(VERSION 3.25)

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release or RelWithDebInfo")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of a Release build")

project(rowcall VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "Sharded embedding lookups over gRPC")

option(ROWCALL_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(ROWCALL_WERROR "Treat compiler warnings as errors" OFF)
option(ROWCALL_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
set(ROWCALL_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(core)
add_subdirectory(client)
add_subdirectory(server)

if(ROWCALL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

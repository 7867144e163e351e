rowcall_library(
  rowcall_router
  FOLDERS router
  PUBLIC rowcall_net
  PRIVATE rowcall_messages)
target_include_directories(rowcall_router PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

rowcall_shared_library(rowcall_c rowcall capi rowcall_router rowcall_net rowcall_core
                       rowcall_messages ${grpc_archives})
target_include_directories(rowcall_c INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

rowcall_shared_library(rowcall_onnx rowcall_onnx onnx rowcall_c fmt::fmt-header-only
                       nlohmann_json::nlohmann_json)

# The rest is for Rowcall's own programs, and is not installed as libraries.

rowcall_library(
  rowcall_grpc_client
  FOLDERS grpc_client
  PUBLIC rowcall_router
  PRIVATE rowcall_services)

rowcall_program(
  rowcall
  SOURCES cli/main.cc
  FOLDERS cli
  LIBRARIES rowcall_flags rowcall_grpc_client rowcall_messages rowcall_standard_messages
            nlohmann_json::nlohmann_json spdlog::spdlog)
# Its heavy work is all in the libraries, and this saves a third of its compile time.
target_compile_options(rowcall PRIVATE -Og)

add_subdirectory(loadtest)

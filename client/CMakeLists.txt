rowcall_library(
  rowcall_router
  FOLDERS router wire
  PUBLIC rowcall_core
  PRIVATE rowcall_services OpenSSL::Crypto spdlog::spdlog)
target_include_directories(rowcall_router PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

# The rest is for Rowcall's own programs, and is not installed as libraries.

rowcall_library(
  rowcall_flags
  FOLDERS flags
  PUBLIC rowcall_core
  PRIVATE CLI11::CLI11 absl::cord absl::synchronization spdlog::spdlog)
target_include_directories(rowcall_flags PUBLIC include)
set_source_files_properties(flags/program.cc PROPERTIES COMPILE_DEFINITIONS
                                                        ROWCALL_RELEASE="${PROJECT_VERSION}")
# It runs once, and CLI11 takes twice as long to compile with optimisation.
set_source_files_properties(flags/arguments.cc PROPERTIES COMPILE_OPTIONS -O0)

rowcall_library(
  rowcall_public_client
  FOLDERS public_client
  PUBLIC rowcall_router
  PRIVATE rowcall_services)

rowcall_sources(cli_sources cli)
rowcall_program(
  rowcall
  SOURCES cli/main.cc ${cli_sources}
  LIBRARIES rowcall_flags rowcall_public_client rowcall_standard_messages gRPC::grpc++
            nlohmann_json::nlohmann_json spdlog::spdlog)
add_subdirectory(loadtest)

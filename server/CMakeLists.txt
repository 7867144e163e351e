rowcall_library(
  rowcall_server
  FOLDERS . metrics services versions
  PUBLIC rowcall_flags rowcall_router
  PRIVATE rowcall_services rowcall_standard_messages nlohmann_json::nlohmann_json OpenSSL::Crypto
          prometheus-cpp::pull spdlog::spdlog
          # Current gRPCs log through Abseil; Debian 12's Abseil has no logging.
          $<TARGET_NAME_IF_EXISTS:absl::log_globals> $<TARGET_NAME_IF_EXISTS:absl::log_initialize>
          $<TARGET_NAME_IF_EXISTS:absl::log_sink_registry>)

rowcall_program(rowcall-server SOURCES main.cc LIBRARIES rowcall_server spdlog::spdlog)
if(TARGET PkgConfig::tcmalloc)
  target_compile_definitions(rowcall-server PRIVATE ROWCALL_TCMALLOC)
endif()

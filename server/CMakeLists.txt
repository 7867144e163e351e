rowcall_compile_alone(heap.cc COMPILE_DEFINITIONS
                      $<$<TARGET_EXISTS:PkgConfig::tcmalloc>:ROWCALL_TCMALLOC>)

rowcall_library(
  rowcall_server
  FOLDERS . connections disk metrics services shard versions
  PUBLIC rowcall_flags rowcall_router
  PRIVATE rowcall_messages gRPC::grpc++ rowcall_standard_messages nlohmann_json::nlohmann_json OpenSSL::Crypto
          ${aio_library} prometheus-cpp::pull spdlog::spdlog ZLIB::ZLIB $<TARGET_NAME_IF_EXISTS:PkgConfig::tcmalloc>
          # Current gRPCs log through Abseil; Debian 12's Abseil has no logging.
          $<TARGET_NAME_IF_EXISTS:absl::log_globals> $<TARGET_NAME_IF_EXISTS:absl::log_initialize>
          $<TARGET_NAME_IF_EXISTS:absl::log_sink_registry>)

rowcall_program(rowcall-server SOURCES main.cc LIBRARIES rowcall_server spdlog::spdlog)

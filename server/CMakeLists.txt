rowcall_library(
  rowcall_server
  FOLDERS . connections metrics services versions
  PUBLIC rowcall_flags rowcall_router
  PRIVATE rowcall_services rowcall_standard_messages nlohmann_json::nlohmann_json OpenSSL::Crypto
          prometheus-cpp::pull spdlog::spdlog ZLIB::ZLIB
          # Current gRPCs log through Abseil; Debian 12's Abseil has no logging.
          $<TARGET_NAME_IF_EXISTS:absl::log_globals> $<TARGET_NAME_IF_EXISTS:absl::log_initialize>
          $<TARGET_NAME_IF_EXISTS:absl::log_sink_registry>)
if(TARGET PkgConfig::tcmalloc)
  target_link_libraries(rowcall_server PRIVATE PkgConfig::tcmalloc)
  set_source_files_properties(heap.cc PROPERTIES COMPILE_DEFINITIONS ROWCALL_TCMALLOC)
endif()

rowcall_program(rowcall-server SOURCES main.cc LIBRARIES rowcall_server spdlog::spdlog)

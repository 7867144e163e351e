rowcall_library(
  rowcall_net
  FOLDERS codec security transport
  PUBLIC rowcall_core
  PRIVATE rowcall_messages gRPC::grpc++ OpenSSL::Crypto spdlog::spdlog)
target_include_directories(rowcall_net PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

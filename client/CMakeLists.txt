rowcall_library(
  rowcall_router
  FOLDERS router wire
  PUBLIC rowcall_core
  PRIVATE rowcall_services spdlog::spdlog)
target_include_directories(rowcall_router PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

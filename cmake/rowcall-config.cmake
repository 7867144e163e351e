# find_package(rowcall) defines rowcall::router, rowcall::engine and rowcall::c.

include(CMakeFindDependencyMacro)

find_dependency(Threads)
find_dependency(PkgConfig)
find_dependency(absl CONFIG)
# Only current Protobufs have a config file. Either way it must come before gRPC.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)
find_dependency(fmt CONFIG)
find_dependency(spdlog CONFIG)
find_dependency(hwy CONFIG)
find_dependency(OpenSSL)
find_dependency(ZLIB)

pkg_check_modules(xxhash QUIET IMPORTED_TARGET libxxhash)
pkg_check_modules(zip QUIET IMPORTED_TARGET libzip)
if(NOT xxhash_FOUND OR NOT zip_FOUND)
  set(rowcall_FOUND FALSE)
  set(rowcall_NOT_FOUND_MESSAGE "Rowcall needs pkg-config to find libxxhash and libzip.")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/rowcall-targets.cmake)

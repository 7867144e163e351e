# Everything comes from the system; deploy/install-deps.sh names Debian's packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
# Current Protobufs ship a config file, which also brings their Abseil libraries. Debian 12's
# does not. Either must come before gRPC.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(FastFloat CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
find_library(aio_library aio REQUIRED)

# Sanitizers bring an allocator of their own.
if(NOT ROWCALL_SANITIZE)
  pkg_check_modules(tcmalloc REQUIRED IMPORTED_TARGET libtcmalloc_minimal)
endif()

# Debian's shared gRPC exports symbols that the loader shares between all copies, and so crashes
# beside TensorFlow's or grpcio's. Linked ahead of it, these archives leave it unneeded.
set(grpc_archives "")
get_target_property(grpc_file gRPC::grpc LOCATION)
cmake_path(GET grpc_file PARENT_PATH grpc_folder)
if(EXISTS ${grpc_folder}/libgrpc.a)
  foreach(name grpc++ grpc gpr upb address_sorting)
    list(APPEND grpc_archives ${grpc_folder}/lib${name}.a)
  endforeach()
endif()

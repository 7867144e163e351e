# rowcall_proto(TARGET [GRPC] FILES name...): the C++ for rowcall/v1/NAME.proto, its messages
# or, with GRPC, its services.
function(rowcall_proto target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GRPC" "" "FILES")
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(suffix pb)
  set(flags --cpp_out=${out})
  if(arg_GRPC)
    set(suffix grpc.pb)
    set(flags --grpc_out=${out} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  add_library(${target} STATIC)
  foreach(name IN LISTS arg_FILES)
    set(proto ${CMAKE_CURRENT_SOURCE_DIR}/rowcall/v1/${name}.proto)
    set(stem ${out}/rowcall/v1/${name}.${suffix})
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} ${flags} ${proto}
      DEPENDS ${proto})
    target_sources(${target} PRIVATE ${stem}.cc)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

rowcall_proto(rowcall_messages FILES description embedding shard usage)

rowcall_proto(rowcall_services GRPC FILES embedding)
target_link_libraries(rowcall_services PUBLIC rowcall_messages gRPC::grpc++)

rowcall_proto(rowcall_manifest FILES manifest)

# The messages of gRPC's own health and reflection protocols.
find_path(
  ROWCALL_GRPC_PROTO_DIR grpc/health/v1/health.proto
  PATHS /usr/share /usr/local/share
  PATH_SUFFIXES grpc-proto
  DOC "A copy of github.com/grpc/grpc-proto" REQUIRED)
add_library(rowcall_standard_messages STATIC)
foreach(name grpc/health/v1/health grpc/reflection/v1/reflection)
  add_custom_command(
    OUTPUT ${name}.pb.cc ${name}.pb.h
    COMMAND protobuf::protoc -I${ROWCALL_GRPC_PROTO_DIR} --cpp_out=. ${name}.proto
    DEPENDS ${ROWCALL_GRPC_PROTO_DIR}/${name}.proto)
  target_sources(rowcall_standard_messages PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc)
endforeach()
target_include_directories(rowcall_standard_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(rowcall_standard_messages PUBLIC protobuf::libprotobuf)

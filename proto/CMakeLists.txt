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

rowcall_proto(rowcall_messages FILES description embedding shard)

rowcall_proto(rowcall_services GRPC FILES embedding shard)
target_link_libraries(rowcall_services PUBLIC rowcall_messages gRPC::grpc++)

rowcall_proto(rowcall_manifest FILES manifest)

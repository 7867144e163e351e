set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(
  OUTPUT plain.pb.cc plain.pb.h plain.grpc.pb.cc plain.grpc.pb.h
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> plain.proto
  DEPENDS plain.proto)
add_library(plain_service STATIC plain.pb.cc plain.grpc.pb.cc)
target_include_directories(plain_service SYSTEM PUBLIC ${out})
target_link_libraries(plain_service PUBLIC gRPC::grpc++ protobuf::libprotobuf)

rowcall_program(peers SOURCES main.cc FOLDERS . LIBRARIES rowcall_loadtest plain_service)
set_target_properties(peers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

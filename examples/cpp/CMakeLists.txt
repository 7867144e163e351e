cmake_minimum_required(VERSION 3.25)
project(rowcall_example LANGUAGES CXX)

# Rowcall's own build compiles these too, and has the targets already.
if(NOT TARGET rowcall::router)
  find_package(rowcall 0.1 REQUIRED)
endif()

add_executable(ranker ranker.cc)
target_link_libraries(ranker PRIVATE rowcall::router)

add_executable(embedded embedded.cc)
target_link_libraries(embedded PRIVATE rowcall::engine)

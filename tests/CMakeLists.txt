find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

add_subdirectory(unit)
add_subdirectory(bench)
add_subdirectory(fuzz)

# bench_kernels.py loads this, so that both sides are timed in one process on the same ids.
add_library(kernel_calls MODULE kernel_calls.cc)
target_link_libraries(kernel_calls PRIVATE rowcall_core)
set_target_properties(kernel_calls PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY
                                                        ${PROJECT_BINARY_DIR}/tests/bin)
rowcall_warnings(kernel_calls)

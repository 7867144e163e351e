rowcall_compile_alone(program.cc COMPILE_DEFINITIONS ROWCALL_RELEASE="${PROJECT_VERSION}")
# It runs once, and CLI11 is slow to optimise. -O0 will not do: the linker would give the whole
# program this file's copies of the standard library's functions.
rowcall_compile_alone(arguments.cc COMPILE_OPTIONS -O1)

rowcall_library(
  rowcall_flags
  FOLDERS .
  PUBLIC rowcall_net
  PRIVATE CLI11::CLI11 absl::cord absl::synchronization spdlog::spdlog)

rowcall_compile_alone(program.cc COMPILE_DEFINITIONS ROWCALL_RELEASE="${PROJECT_VERSION}")
# It runs once, and CLI11 takes twice as long to compile with optimisation.
rowcall_compile_alone(arguments.cc COMPILE_OPTIONS -O0)

rowcall_library(
  rowcall_flags
  FOLDERS .
  PUBLIC rowcall_net
  PRIVATE CLI11::CLI11 absl::cord absl::synchronization spdlog::spdlog)

rowcall_compile_alone(base/assert.cc COMPILE_DEFINITIONS ROWCALL_ASSERTS=$<BOOL:${ROWCALL_TESTS}>)
# Highway includes these files again for each instruction set.
rowcall_compile_alone(kernels/kernels.cc)
rowcall_compile_alone(kernels/sift.cc)

rowcall_library(
  rowcall_core
  FOLDERS base tensor partition kernels storage storage/disk table execute lookup usage formats
          formats/text repository engine
  PUBLIC absl::cord absl::flat_hash_map absl::flat_hash_set absl::function_ref
         absl::inlined_vector absl::status absl::statusor absl::strings absl::time fmt::fmt
         Threads::Threads
  PRIVATE rowcall_manifest rowcall_messages hwy::hwy spdlog::spdlog PkgConfig::xxhash
          PkgConfig::zip ZLIB::ZLIB
          $<BUILD_INTERFACE:FastFloat::fast_float> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(rowcall_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(rowcall_core PUBLIC cxx_std_20)

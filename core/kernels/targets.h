// Chooses the instruction sets that the kernels are built for. It must come
// before any Highway header.

#ifndef ROWCALL_CORE_KERNELS_TARGETS_H_
#define ROWCALL_CORE_KERNELS_TARGETS_H_

// Later extensions add nothing to loops that wait for memory, earlier ones lack
// FMA and float16, and SVE's vectors cannot be kept in arrays. The last two
// names stand for any other CPU, which runs the portable kernels.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#endif  // ROWCALL_CORE_KERNELS_TARGETS_H_

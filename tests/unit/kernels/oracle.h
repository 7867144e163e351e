// What the kernels must compute, written from the definitions in
// docs/reference/lookups.md. It includes nothing from core/kernels, so a
// mistake there cannot make its own test pass.

#ifndef ROWCALL_TESTS_UNIT_KERNELS_ORACLE_H_
#define ROWCALL_TESTS_UNIT_KERNELS_ORACLE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "rowcall/dtype.h"

namespace rowcall::oracle {

// Stored rows, and what a query reads of them.
struct Input {
  std::span<const std::byte* const> rows;  // Null for a missing row.
  DType dtype;
  Quantization quantization;
  size_t width;      // The number of values in a row.
  size_t last_axis;  // The columns [begin, end) are a range of this axis.
  size_t begin;
  size_t end;
  double max_norm;  // 0 for no clipping.
  double norm_type;
};

// One value of a result, and how far rounding may move it.
struct Expected {
  double value = 0;
  double error = 0;

  // Any NaN matches any other. If `error` is 0, zeros must have the same sign.
  bool Allows(double got) const;
};

// Element `i` of an array of plain values.
long double Element(DType dtype, const std::byte* array, size_t i);

std::vector<std::byte> Gather(const Input& input);
std::vector<Expected> Convert(const Input& input, DType dtype);
std::vector<Expected> Sum(const Input& input, std::span<const uint32_t> lengths,
                          std::span<const float> weights);
std::vector<Expected> Max(const Input& input,
                          std::span<const uint32_t> lengths);
std::vector<Expected> Score(const Input& input, bool cosine,
                            std::span<const uint32_t> lengths,
                            std::span<const float> vectors);

}  // namespace rowcall::oracle

#endif  // ROWCALL_TESTS_UNIT_KERNELS_ORACLE_H_

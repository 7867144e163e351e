// Stored values as doubles, written for clarity and independently of the
// kernels whose results they are used to check.

#ifndef ROWCALL_CLIENT_LOADTEST_DECODE_H_
#define ROWCALL_CLIENT_LOADTEST_DECODE_H_

#include <cstddef>

#include "core/kernels/row_format.h"

namespace rowcall::loadtest {

// The value at `index` of a row, or of a list of plain values.
double DecodeValue(const RowFormat& format, const std::byte* row, size_t index);

// How far rounding to `dtype` can move `value`.
double RoundingOf(DType dtype, double value);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_DECODE_H_

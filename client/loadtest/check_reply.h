// Says whether a reply is right. It works each answer out again, value by value
// in double precision, and shares no code with planning, kernels or merging.

#ifndef ROWCALL_CLIENT_LOADTEST_CHECK_REPLY_H_
#define ROWCALL_CLIENT_LOADTEST_CHECK_REPLY_H_

#include <cstddef>

#include "absl/status/status.h"
#include "client/loadtest/expected_rows.h"
#include "core/kernels/row_format.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

// DATA_LOSS, naming the first difference, if the reply is wrong. Plain rows
// must match bit for bit, and arithmetic to within its rounding. Covers the
// queries that Traffic makes: flat ids, and bags as lengths.
absl::Status CheckReply(const Request& request, const Reply& reply,
                        const ExpectedTables& tables);

// Decodes the value at `index` of a row, or of a list of plain values.
double DecodeValue(const RowFormat& format, const std::byte* row, size_t index);

// How far rounding to `dtype` can move `value`.
double RoundingOf(DType dtype, double value);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_CHECK_REPLY_H_

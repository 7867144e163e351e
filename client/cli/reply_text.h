// The parts of a reply, as `rowcall lookup` and `rowcall top` print them.

#ifndef ROWCALL_CLIENT_CLI_REPLY_TEXT_H_
#define ROWCALL_CLIENT_CLI_REPLY_TEXT_H_

#include <cstdint>
#include <string>

#include "rowcall/lookup.h"

namespace rowcall::cli {

// In JSON, a number read as a double is the exact value.
std::string FormatValue(const Tensor& values, int64_t index, bool json);

// The missing and unavailable ids of its one result, and its failed shards: a
// line for each list that is not empty or, in JSON, a comma and a field.
std::string FormatMarks(const Reply& reply, bool json);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_REPLY_TEXT_H_

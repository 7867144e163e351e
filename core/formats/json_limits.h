#ifndef ROWCALL_CORE_FORMATS_JSON_LIMITS_H_
#define ROWCALL_CORE_FORMATS_JSON_LIMITS_H_

#include <string_view>

#include "absl/status/status.h"

namespace rowcall {

// Fails if `json` is far beyond any real header or index. Call it before
// parsing, since a parsed value takes up to a hundred times its text.
absl::Status CheckJsonLimits(std::string_view json);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_JSON_LIMITS_H_

// `FILE[:TENSOR]`, as users give it to Engine::FromFiles() and to the programs.
// A path may hold colons and commas itself, so FILE is the longest prefix that
// names a file, and parsing fails if there is none.

#ifndef ROWCALL_CORE_ENGINE_LOCATION_H_
#define ROWCALL_CORE_ENGINE_LOCATION_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/source.h"

namespace rowcall {

// The parts of a table, with commas between them.
absl::StatusOr<std::vector<Location>> ParseParts(std::string_view list);

// The one file that holds keys.
absl::StatusOr<Location> ParseKeysLocation(std::string_view text);

}  // namespace rowcall

#endif  // ROWCALL_CORE_ENGINE_LOCATION_H_

// The format's rules, which are checked before anything in a file is used.

#ifndef ROWCALL_CORE_REPOSITORY_VALIDATE_H_
#define ROWCALL_CORE_REPOSITORY_VALIDATE_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/repository/manifest.h"

namespace rowcall {

inline constexpr int64_t kLargestBlock = int64_t{64} << 20;

absl::Status CheckModelName(std::string_view name);
absl::Status CheckMetadata(const std::map<std::string, std::string>& metadata);

absl::Status CheckRepositoryId(std::string_view id);
absl::Status CheckManifest(const Manifest& manifest);
// `table` and `link` must come from a manifest or a layer that has been
// checked.
absl::Status CheckLayer(const Layer& layer, const TableInfo& table,
                        const LayerLink& link);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_VALIDATE_H_

#include "core/repository/existing_keys.h"

#include <algorithm>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/repository/part_writer.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {
namespace {

// Removes from `wanted` the hashes that `stored` has, and counts them. Both are
// ascending, so each search gallops on from the last.
int64_t RemoveFound(std::span<const uint64_t> stored,
                    std::vector<uint64_t>& wanted) {
  return static_cast<int64_t>(std::erase_if(wanted, [&](uint64_t hash) {
    size_t reach = 1;
    while (reach <= stored.size() && stored[reach - 1] < hash) reach *= 2;
    const auto last = stored.begin() + std::min(reach - 1, stored.size());
    stored = {std::lower_bound(stored.begin() + reach / 2, last, hash),
              stored.end()};
    return !stored.empty() && stored.front() == hash;
  }));
}

}  // namespace

absl::StatusOr<int64_t> CountExisting(const ModelFolder& folder,
                                      const Chain& chain, const Keys& keys) {
  std::vector<uint64_t> wanted(keys.size());
  for (int64_t i = 0; i < keys.size(); ++i) wanted[i] = HashAt(keys, i);
  std::ranges::sort(wanted);

  int64_t existing = 0;
  for (const LinkedLayer& step : chain) {
    for (const Part* part : step.layer.AllParts()) {
      if (wanted.empty()) return existing;
      ASSIGN_OR_RETURN(const Tensor hashes,
                       folder.Map(*part, *part->key_hashes));
      const int64_t found = RemoveFound(hashes.values<uint64_t>(), wanted);
      RETURN_IF_ERROR(CheckUnchanged(hashes));
      if (part->values) existing += found;
    }
  }
  return existing;
}

}  // namespace rowcall

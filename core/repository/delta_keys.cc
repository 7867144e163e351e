#include "core/repository/delta_keys.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/array.h"
#include "core/formats/spill.h"
#include "core/repository/row_source.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {
namespace {

using KeySet = absl::flat_hash_set<std::string_view>;

// Equal for equal keys of one type, and valid for as long as `keys`.
std::string_view BytesAt(const Keys& keys, int64_t i) {
  if (keys.type == KeyType::kString) return keys.StringAt(i);
  return {reinterpret_cast<const char*>(&keys.numbers.values<int64_t>()[i]),
          sizeof(int64_t)};
}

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

absl::StatusOr<Keys> ConvertKeys(const Keys& keys, const TableInfo& table) {
  const bool to_text = table.key_type == KeyType::kString;
  const KeyType type = to_text ? KeyType::kString : KeyType::kInteger;
  if (keys.type == type) return keys;
  KeyCollector list(type);
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (to_text && keys.IntegerAt(i) < 0) {
      return InvalidArgument(
          "its keys are strings, and the integer at position {} could spell {} "
          "or {}; give the keys as strings{}",
          i, keys.IntegerAt(i), static_cast<uint64_t>(keys.IntegerAt(i)),
          Advise(&Wording::as_strings, table.name));
    }
    if (to_text) {
      RETURN_IF_ERROR(list.AddFrom(keys, i));
    } else if (const auto number = ParseIntegerKey(keys.StringAt(i))) {
      RETURN_IF_ERROR(list.Add(*number));
    } else {
      return InvalidArgument(
          "its ids are integers, which {} at position {} is not",
          Quote(keys.StringAt(i)), i);
    }
  }
  return list.Finish();
}

absl::StatusOr<Keys> DistinctKeys(const Keys& keys) {
  KeyCollector list(keys.type);
  KeySet seen;
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (!seen.insert(BytesAt(keys, i)).second) continue;
    RETURN_IF_ERROR(list.AddFrom(keys, i));
  }
  return list.Finish();
}

absl::Status CheckDisjoint(const Keys& changed, const Keys& deleted) {
  KeySet gone;
  for (int64_t i = 0; i < deleted.size(); ++i) gone.insert(BytesAt(deleted, i));
  for (int64_t i = 0; i < changed.size() && !gone.empty(); ++i) {
    if (!gone.contains(BytesAt(changed, i))) continue;
    return InvalidArgument(
        "key {} is both given a row and deleted; leave it out of one list",
        DescribeKey(changed, i));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountExisting(const ModelFolder& folder,
                                      const Chain& chain, const Keys& keys) {
  std::vector<uint64_t> hashes(keys.size());
  for (int64_t i = 0; i < keys.size(); ++i) hashes[i] = HashAt(keys, i);
  return CountExisting(folder, chain, std::move(hashes));
}

absl::StatusOr<int64_t> CountExisting(const ModelFolder& folder,
                                      const Chain& chain,
                                      std::vector<uint64_t> hashes) {
  std::ranges::sort(hashes);
  int64_t existing = 0;
  for (const LinkedLayer& step : chain) {
    for (const Part* part : step.layer.AllParts()) {
      if (hashes.empty()) return existing;
      ASSIGN_OR_RETURN(const Tensor stored,
                       folder.Map(*part, *part->key_hashes));
      const int64_t found = RemoveFound(stored.values<uint64_t>(), hashes);
      RETURN_IF_ERROR(CheckUnchanged(stored));
      if (part->values) existing += found;
    }
  }
  return existing;
}

}  // namespace rowcall

#include "core/table/repeated_keys.h"

#include <string_view>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/partition/partition.h"
#include "core/storage/key_index.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

template <typename KeyAt>
absl::StatusOr<std::vector<int64_t>> FindRepeats(const std::string& name,
                                                 const TableData& data,
                                                 int shard, int shards,
                                                 KeyAt key_at) {
  using Key = decltype(key_at(0));
  const int64_t rows = data.keys.size();
  ASSIGN_OR_RETURN(
      auto seen,
      KeyIndex<Key>::Create(rows / shards, data.keys.text.size() / shards));
  std::vector<int64_t> repeats;
  for (int64_t row = 0; row < rows; ++row) {
    const Key key = key_at(row);
    if (ShardOfHash(HashKey(key), shards) != shard) continue;
    if (!seen->HasRoomFor(key)) {
      ASSIGN_OR_RETURN(seen, seen->Regrow(key));
    }
    if (seen->Put(key, 0) == kNoValue) continue;
    repeats.push_back(row);
    if (!data.first_key_wins) break;
  }
  if (repeats.empty()) return repeats;

  const Key key = key_at(repeats[0]);
  int64_t first = 0;
  while (key_at(first) != key) ++first;
  if (!data.first_key_wins) {
    return InvalidArgument(
        "table {}: key {} is repeated, at rows {} and {}; give each row a key "
        "of its own",
        Quote(name), FormatKey(key), first, repeats[0]);
  }
  spdlog::warn(
      "table {}: key {} is repeated, at rows {} and {}; the first row of a key "
      "wins, which leaves out {}",
      Quote(name), FormatKey(key), first, repeats[0], repeats.size());
  return repeats;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> FindRepeatedKeys(const std::string& name,
                                                      const TableData& data,
                                                      int shard, int shards) {
  const Keys& keys = data.keys;
  if (keys.type == KeyType::kDense) return std::vector<int64_t>();
  if (keys.type == KeyType::kInteger) {
    return FindRepeats(name, data, shard, shards,
                       [&](int64_t row) { return keys.IntegerAt(row); });
  }
  return FindRepeats(name, data, shard, shards,
                     [&](int64_t row) { return keys.StringAt(row); });
}

}  // namespace rowcall

#include "core/repository/key_overlap.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/partition/partition.h"
#include "core/repository/delta_keys.h"
#include "core/repository/part_reader.h"
#include "core/repository/row_source.h"

namespace rowcall {
namespace {

// At most `most` positions, one from each equal stretch of `count`. A fixed
// stride could fall in with a pattern of the keys.
std::vector<int64_t> Spread(int64_t count, int64_t most) {
  std::vector<int64_t> positions(std::min(count, most));
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const int64_t begin = i * count / std::ssize(positions);
    const int64_t end = (i + 1) * count / std::ssize(positions);
    positions[i] = begin + static_cast<int64_t>(HashKey(i) % (end - begin));
  }
  return positions;
}

// Some of a part's keys, each with its hash.
absl::StatusOr<std::vector<std::pair<uint64_t, Id>>> SampleKeys(
    const ModelFolder& folder, const Part& part) {
  constexpr int64_t kKeys = 64;
  ASSIGN_OR_RETURN(const File file, folder.OpenPart(part));
  PartReader reader(file, part);
  std::vector<std::pair<uint64_t, Id>> keys;
  for (const int64_t row : Spread(part.rows, kKeys)) {
    ASSIGN_OR_RETURN(const RowBatch one, reader.Read(row, row + 1));
    if (one.keys.empty()) {
      keys.emplace_back(HashKey(one.ids[0]), one.ids[0]);
    } else {
      keys.emplace_back(HashKey(one.keys[0]), std::string(one.keys[0]));
    }
  }
  return keys;
}

}  // namespace

absl::StatusOr<Overlap> EstimateOverlap(const ModelFolder& folder,
                                        const StoredTable& table,
                                        const Keys& keys) {
  constexpr int64_t kKeys = 1024;
  constexpr double kFewestExpected = 32;
  const int64_t fewer = std::min(table.info.rows, keys.size());
  if (fewer == 0) return Overlap();
  const std::vector<int64_t> sample = Spread(keys.size(), kKeys);
  // How many of the sample would be found if the overlap were complete.
  const double expected = static_cast<double>(sample.size()) *
                          static_cast<double>(fewer) /
                          static_cast<double>(keys.size());
  if (keys.size() > kKeys && expected < kFewestExpected) return Overlap();

  std::vector<uint64_t> hashes;
  hashes.reserve(sample.size());
  for (const int64_t i : sample) hashes.push_back(HashAt(keys, i));
  ASSIGN_OR_RETURN(const Chain chain,
                   folder.ReadChain(table.info, table.layer));
  ASSIGN_OR_RETURN(const int64_t found, CountExisting(folder, chain, hashes));
  Overlap overlap = {.share = static_cast<double>(found) / expected};
  for (size_t i = 0; 2 * found < std::ssize(sample) && !overlap.new_key; ++i) {
    ASSIGN_OR_RETURN(const int64_t known,
                     CountExisting(folder, chain, {hashes.at(i)}));
    if (known == 0) overlap.new_key = IdAt(keys, sample[i]);
  }
  return overlap;
}

absl::StatusOr<std::optional<Id>> FindLostKey(const ModelFolder& folder,
                                              const StoredTable& table,
                                              const Keys& keys) {
  ASSIGN_OR_RETURN(const Chain chain,
                   folder.ReadChain(table.info, table.layer));
  const int64_t count = keys.type == KeyType::kDense ? 0 : keys.size();
  for (const LinkedLayer& step : std::views::reverse(chain)) {
    for (const Part& part : step.layer.parts) {
      ASSIGN_OR_RETURN(const auto sample, SampleKeys(folder, part));
      absl::flat_hash_set<uint64_t> lacking;
      for (const auto& [hash, key] : sample) lacking.insert(hash);
      for (int64_t i = 0; i < count; ++i) lacking.erase(HashAt(keys, i));
      for (const auto& [hash, key] : sample) {
        if (!lacking.contains(hash)) continue;
        ASSIGN_OR_RETURN(const int64_t existed,
                         CountExisting(folder, chain, {hash}));
        if (existed > 0) return key;
      }
    }
  }
  return std::nullopt;
}

}  // namespace rowcall

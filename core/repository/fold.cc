#include "core/repository/fold.h"

#include <xxhash.h>

#include <cstring>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/spill.h"
#include "core/repository/part_reader.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// An integer key, or a hash of a string key that is too wide to collide.
using KeyId = std::pair<uint64_t, uint64_t>;

KeyId IdOf(int64_t key) { return {key, 0}; }

KeyId IdOf(std::string_view key) {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return {hash.low64, hash.high64};
}

// Where a row is: in a part of the base or, after those, among the deltas'.
struct Origin {
  int64_t store;
  int64_t index;
};

// Records where each live row of a chain lies, so that compaction can read the
// chain as one table without loading it.
class FoldedRows {
 public:
  FoldedRows(const TableInfo& table, const Layer& base)
      : table_(table),
        keyed_(table.key_type != KeyType::kDense),
        row_bytes_(FormatOf(table).bytes()),
        delta_store_(std::ssize(base.parts)),
        partition_(base.strategy.value_or(Strategy::kMod),
                   static_cast<int>(base.parts.size()), table.base_rows),
        keys_(table.key_type) {}

  // Going from the newest layer down, the first word on each key stands.
  absl::StatusOr<RowSource> Scan(const ModelFolder& folder,
                                 const Chain& chain) {
    for (const LinkedLayer& step : chain) {
      for (const Part* part : step.layer.AllParts()) {
        const bool in_base = !step.layer.parent;
        RETURN_IF_ERROR(ScanPart(folder, *part,
                                 in_base ? std::ssize(stores_) : delta_store_));
        if (!in_base) continue;
        ASSIGN_OR_RETURN(stores_.emplace_back(),
                         folder.Map(*part, *part->values));
      }
    }
    ASSIGN_OR_RETURN(stores_.emplace_back(),
                     delta_rows_.Finish(DType::kUInt8, {delta_rows_.size()}));
    RowSource source = {.table = table_, .mapped = stores_};
    if (keyed_) {
      ASSIGN_OR_RETURN(source.keys, keys_.Finish());
      ASSIGN_OR_RETURN(
          origins_, origin_list_.Finish(DType::kUInt8, {origin_list_.size()}));
      source.table.rows = source.keys.size();
      source.mapped.push_back(origins_);
      changed_ = {};
    }
    return source;
  }

  absl::Status Read(std::span<const int64_t> rows, std::byte* out) const {
    for (const int64_t row : rows) {
      const auto [store, index] = Find(row);
      const std::span<const std::byte> bytes = stores_[store].bytes();
      if ((index + 1) * row_bytes_ > bytes.size()) {
        return DataLoss("table {}: no layer has row {}", Quote(table_.name),
                        row);
      }
      std::memcpy(out, &bytes[index * row_bytes_], row_bytes_);
      out += row_bytes_;
    }
    return absl::OkStatus();
  }

 private:
  Origin Find(int64_t row) const {
    if (keyed_) return origins_.values<Origin>()[row];
    const auto changed = changed_.find(IdOf(row));
    if (changed != changed_.end()) return {delta_store_, changed->second};
    const Partition::Location location = partition_.Locate(row);
    return {location.shard, location.index};
  }

  absl::Status ScanPart(const ModelFolder& folder, const Part& part,
                        int64_t store) {
    ASSIGN_OR_RETURN(const File file, folder.OpenPart(part));
    PartReader reader(file, part);
    for (int64_t first = 0; first < part.rows;) {
      ASSIGN_OR_RETURN(const RowBatch batch,
                       reader.Read(first, reader.BatchEnd(first)));
      RETURN_IF_ERROR(Take(batch.ids, batch.rows, {store, first}));
      RETURN_IF_ERROR(Take(batch.keys, batch.rows, {store, first}));
      first += batch.count;
    }
    return absl::OkStatus();
  }

  // `rows` is empty if the keys are deleted.
  template <typename Key>
  absl::Status Take(std::span<const Key> keys, std::span<const std::byte> rows,
                    Origin first) {
    for (size_t i = 0; i < keys.size(); ++i) {
      Origin origin = {first.store, first.index + static_cast<int64_t>(i)};
      if (origin.store == delta_store_) {
        origin.index = delta_rows_.size() / static_cast<int64_t>(row_bytes_);
        const bool newest =
            changed_.emplace(IdOf(keys[i]), origin.index).second;
        if (!newest || rows.empty()) continue;
        RETURN_IF_ERROR(
            delta_rows_.AppendValues(rows.subspan(i * row_bytes_, row_bytes_)));
      } else if (changed_.contains(IdOf(keys[i]))) {
        continue;
      }
      if (!keyed_) continue;
      RETURN_IF_ERROR(keys_.Add(keys[i]));
      RETURN_IF_ERROR(origin_list_.AppendValues<Origin>({&origin, 1}));
    }
    return absl::OkStatus();
  }

  const TableInfo table_;
  const bool keyed_;
  const size_t row_bytes_;
  const int64_t delta_store_;
  const Partition partition_;

  // Every key that a delta has, and its place in `delta_rows_` unless deleted.
  absl::flat_hash_map<KeyId, int64_t> changed_;
  Spill delta_rows_;
  std::vector<Tensor> stores_;

  // A keyed table's rows: their keys, and an Origin for each.
  KeyCollector keys_;
  Spill origin_list_;
  Tensor origins_;
};

}  // namespace

absl::StatusOr<RowSource> Fold(const ModelFolder& folder,
                               const TableInfo& table, const Chain& chain) {
  const auto rows = std::make_shared<FoldedRows>(table, chain.back().layer);
  ASSIGN_OR_RETURN(RowSource source, rows->Scan(folder, chain));
  source.read = std::bind_front(&FoldedRows::Read, rows);
  return source;
}

}  // namespace rowcall

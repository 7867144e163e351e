#include "core/repository/diff.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/kernels/kernels.h"
#include "core/kernels/scalar.h"
#include "core/repository/fold.h"
#include "core/repository/part_reader.h"
#include "core/repository/publish.h"
#include "core/repository/row_join.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

void AddMove(const Id& id, double distance, double old_norm, Movement& moves) {
  constexpr size_t kFarthest = 5;
  if (std::isfinite(distance)) {
    ++moves.rows;
    moves.total += distance;
    moves.largest = std::max(moves.largest, distance);
    moves.total_old_norm += old_norm;
    if (distance > 0) ++moves.by_exponent[std::ilogb(distance)];
  } else {
    ++moves.not_finite;
    distance = std::numeric_limits<double>::infinity();
  }
  // Ties go to the lower id, so that the order of the rows does not matter.
  std::vector<Movement::Row>& rows = moves.farthest;
  const auto place = std::ranges::find_if(rows, [&](const Movement::Row& row) {
    return std::tie(row.distance, id) < std::tie(distance, row.id);
  });
  if (place == rows.end() && rows.size() == kFarthest) return;
  rows.insert(place, {id, distance});
  if (rows.size() > kFarthest) rows.pop_back();
}

// Adds each pair of rows to a table's diff.
class RowComparer {
 public:
  RowComparer(const TableInfo& before, const TableInfo& after, TableDiff& diff)
      : diff_(diff),
        same_shape_(before.row_shape == after.row_shape),
        same_type_(StoredType::Of(before) == StoredType::Of(after)),
        old_(before),
        new_(after) {}

  void Add(const Id& id, const std::byte* old_row, const std::byte* new_row) {
    if (old_row == nullptr) {
      Count(id, diff_.added, diff_.lowest_added);
    } else if (new_row == nullptr) {
      Count(id, diff_.removed, diff_.lowest_removed);
    } else if (!same_shape_) {
      ++diff_.changed;
    } else if (!same_type_ ||
               std::memcmp(old_row, new_row, old_.format.bytes()) != 0) {
      Measure(id, old_.Read(old_row), new_.Read(new_row));
    }
  }

 private:
  struct Values {
    explicit Values(const TableInfo& table)
        : format(FormatOf(table)), values(format.width) {}

    std::span<const double> Read(RowAddress row) {
      kernels::Convert({{&row, 1}, RowSlice::Whole(format)}, DType::kFloat64,
                       reinterpret_cast<std::byte*>(values.data()));
      return values;
    }

    RowFormat format;
    std::vector<double> values;
  };

  static void Count(const Id& id, int64_t& count, std::optional<Id>& lowest) {
    ++count;
    if (!lowest || id < *lowest) lowest = id;
  }

  void Measure(const Id& id, std::span<const double> before,
               std::span<const double> after) {
    if (!same_type_ &&
        std::memcmp(before.data(), after.data(), before.size_bytes()) == 0) {
      return;
    }
    double moved = 0;
    double norm = 0;
    for (size_t i = 0; i < before.size(); ++i) {
      moved += (after[i] - before[i]) * (after[i] - before[i]);
      norm += before[i] * before[i];
    }
    ++diff_.changed;
    AddMove(id, std::sqrt(moved), std::sqrt(norm), diff_.movement);
  }

  TableDiff& diff_;
  const bool same_shape_;
  const bool same_type_;
  Values old_;
  Values new_;
};

// Adds the hashes of the keys that a keyed table's deltas change or delete.
absl::Status AddTouchedKeys(const ModelFolder& folder, const Chain& chain,
                            absl::flat_hash_set<uint64_t>& hashes) {
  for (const LinkedLayer& step : chain) {
    if (!step.layer.parent) break;
    for (const Part* part : step.layer.AllParts()) {
      ASSIGN_OR_RETURN(const File file, folder.OpenPart(*part));
      BlockReader reader(file, *part);
      for (int64_t at = 0; at < part->key_hashes->size; at += 8) {
        ASSIGN_OR_RETURN(const auto hash,
                         reader.Read(part->key_hashes->offset + at, 8));
        hashes.insert(kernels::Read<uint64_t>(hash.data()));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CompareRows(const ModelFolder& folder, const StoredTable& before,
                         const StoredTable& after, TableDiff& diff) {
  ASSIGN_OR_RETURN(const Chain old_chain,
                   folder.ReadChain(before.info, before.layer));
  ASSIGN_OR_RETURN(const Chain new_chain,
                   folder.ReadChain(after.info, after.layer));
  // On one base, only the rows of the deltas need be paired.
  const bool same_base =
      after.info.key_type != KeyType::kDense &&
      old_chain.back().link.content_id == new_chain.back().link.content_id;
  absl::flat_hash_set<uint64_t> touched;
  if (same_base) {
    RETURN_IF_ERROR(AddTouchedKeys(folder, old_chain, touched));
    RETURN_IF_ERROR(AddTouchedKeys(folder, new_chain, touched));
  }
  ASSIGN_OR_RETURN(const RowSource old_rows,
                   Fold(folder, before.info, old_chain));
  ASSIGN_OR_RETURN(const RowSource new_rows,
                   Fold(folder, after.info, new_chain));
  RowComparer comparer(before.info, after.info, diff);
  RETURN_IF_ERROR(JoinRows(
      old_rows, new_rows,
      [&](uint64_t hash) { return !same_base || touched.contains(hash); },
      std::bind_front(&RowComparer::Add, &comparer)));
  diff.unchanged = new_rows.size() - diff.added - diff.changed;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<TableDiff>> Diff(const StoredVersion& old_version,
                                            const StoredVersion& new_version) {
  const auto& before = old_version.manifest.tables;
  const auto& after = new_version.manifest.tables;
  std::map<std::string, TableDiff> by_name;
  for (const auto& [name, table] : before) by_name[name].old_table = table.info;
  for (const auto& [name, table] : after) by_name[name].new_table = table.info;

  std::vector<TableDiff> diffs;
  for (auto& [name, diff] : by_name) {
    diff.name = name;
    if (!before.contains(name)) {
      diff.added = after.at(name).info.rows;
    } else if (!after.contains(name)) {
      diff.removed = before.at(name).info.rows;
    } else if (before.at(name).layer.content_id ==
               after.at(name).layer.content_id) {
      diff.unchanged = after.at(name).info.rows;
    } else {
      RETURN_IF_ERROR(InTable(CompareRows(old_version.folder, before.at(name),
                                          after.at(name), diff),
                              name));
    }
    diffs.push_back(std::move(diff));
  }
  return diffs;
}

}  // namespace rowcall

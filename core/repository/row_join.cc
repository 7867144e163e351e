#include "core/repository/row_join.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/formats/spill.h"
#include "core/kernels/scalar.h"
#include "core/partition/partition.h"
#include "core/storage/table_info.h"
#include "core/tensor/copy.h"

namespace rowcall {
namespace {

constexpr int kBitsALevel = 4;
constexpr int kDeepestLevel = 64 / kBitsALevel - 1;
constexpr size_t kPiles = 1 << kBitsALevel;
constexpr int64_t kLargestIndexed = int64_t{16} << 20;

// One table's unpaired rows, each as its key's size, its key and its bytes.
struct Pile {
  Tensor records;
  size_t row_bytes = 0;

  template <typename Visit>
  absl::Status ForEach(Visit visit) const {
    const std::span<const std::byte> bytes = records.bytes();
    size_t evicted = 0;
    for (size_t at = 0; at < bytes.size();) {
      const auto size = kernels::Read<uint32_t>(&bytes[at]);
      const std::byte* key = &bytes[at] + sizeof size;
      RETURN_IF_ERROR(
          visit(std::string_view(reinterpret_cast<const char*>(key), size),
                key + size));
      at += sizeof size + size + row_bytes;
      if (at - evicted < kLargestIndexed) continue;
      Evict(records);
      evicted = at;
    }
    return absl::OkStatus();
  }
};

// Deals rows to piles by the bits of their keys' hashes that `level` picks.
class Dealer {
 public:
  Dealer(size_t row_bytes, int level) : row_bytes_(row_bytes), level_(level) {}

  absl::Status Add(std::string_view key, const std::byte* row) {
    Spill& pile = piles_[(HashKey(key) >> (kBitsALevel * level_)) % kPiles];
    const auto size = static_cast<uint32_t>(key.size());
    RETURN_IF_ERROR(pile.AppendValues<uint32_t>({&size, 1}));
    RETURN_IF_ERROR(pile.Append(key));
    return pile.AppendValues<std::byte>({row, row_bytes_});
  }

  absl::StatusOr<std::vector<Pile>> Finish() {
    std::vector<Pile> piles;
    for (Spill& pile : piles_) {
      ASSIGN_OR_RETURN(Tensor records,
                       pile.Finish(DType::kUInt8, {pile.size()}));
      piles.push_back({std::move(records), row_bytes_});
    }
    return piles;
  }

 private:
  size_t row_bytes_;
  int level_;
  std::array<Spill, kPiles> piles_;
};

absl::StatusOr<std::vector<Pile>> DealAgain(const Pile& pile, int level) {
  Dealer dealer(pile.row_bytes, level);
  RETURN_IF_ERROR(pile.ForEach(std::bind_front(&Dealer::Add, &dealer)));
  return dealer.Finish();
}

// Reads one table a run at a time, with its keys as bytes.
class JoinSide {
 public:
  JoinSide(const RowSource& source, bool as_text)
      : source_(source),
        as_text_(as_text),
        row_bytes_(FormatOf(source.table).bytes()),
        reader_(source),
        unpaired_(row_bytes_, 0) {}

  absl::Status Read(int64_t first, int64_t count,
                    absl::FunctionRef<bool(uint64_t)> wanted) {
    const bool dense = source_.keys.type == KeyType::kDense;
    rows_.clear();
    for (int64_t i = first; i < std::min(first + count, source_.size()); ++i) {
      if (dense || wanted(HashAt(source_.keys, i))) rows_.push_back(i);
    }
    ASSIGN_OR_RETURN(bytes_, reader_.Read(rows_));
    return absl::OkStatus();
  }

  // These are of the run that was read last.
  size_t size() const { return rows_.size(); }
  const std::byte* Row(size_t i) const {
    return i < size() ? &bytes_[i * row_bytes_] : nullptr;
  }
  Id IdOf(size_t i) const {
    const Id id = IdAt(source_.keys, rows_[i]);
    const auto* number = std::get_if<int64_t>(&id);
    return as_text_ && number != nullptr ? std::to_string(*number) : id;
  }
  absl::Status SetAside(size_t i) {
    if (i >= size()) return absl::OkStatus();
    const Id id = IdOf(i);
    if (as_text_) return unpaired_.Add(std::get<std::string>(id), Row(i));
    return unpaired_.Add({reinterpret_cast<const char*>(&std::get<int64_t>(id)),
                          sizeof(int64_t)},
                         Row(i));
  }

  absl::StatusOr<std::vector<Pile>> Finish() {
    RETURN_IF_ERROR(source_.CheckUnchanged());
    return unpaired_.Finish();
  }

 private:
  const RowSource& source_;
  const bool as_text_;
  const size_t row_bytes_;
  RunReader reader_;
  Dealer unpaired_;
  std::vector<int64_t> rows_;
  std::span<const std::byte> bytes_;
};

class RowJoin {
 public:
  RowJoin(bool as_text, RowPairVisitor visit)
      : as_text_(as_text), visit_(visit) {}

  using Piles = std::pair<std::vector<Pile>, std::vector<Pile>>;

  // Returns the rows that it could not pair.
  absl::StatusOr<Piles> PairInPlace(
      const RowSource& left_source, const RowSource& right_source,
      absl::FunctionRef<bool(uint64_t)> wanted) const {
    JoinSide left(left_source, as_text_);
    JoinSide right(right_source, as_text_);
    const bool dense = left_source.keys.type == KeyType::kDense &&
                       right_source.keys.type == KeyType::kDense;
    const int64_t rows = std::max(left_source.size(), right_source.size());
    const int64_t run =
        std::min(left_source.run_length(), right_source.run_length());
    for (int64_t first = 0; first < rows; first += run) {
      RETURN_IF_ERROR(left.Read(first, run, wanted));
      RETURN_IF_ERROR(right.Read(first, run, wanted));
      for (size_t i = 0; i < std::max(left.size(), right.size()); ++i) {
        const Id id = (i < left.size() ? left : right).IdOf(i);
        if (dense ||
            (i < std::min(left.size(), right.size()) && id == right.IdOf(i))) {
          visit_(id, left.Row(i), right.Row(i));
        } else {
          RETURN_IF_ERROR(left.SetAside(i));
          RETURN_IF_ERROR(right.SetAside(i));
        }
      }
    }
    Piles piles;
    ASSIGN_OR_RETURN(piles.first, left.Finish());
    ASSIGN_OR_RETURN(piles.second, right.Finish());
    return piles;
  }

  // Each pile's file goes as soon as it has been read.
  absl::Status Pair(Piles piles, int level) const {
    for (size_t i = 0; i < kPiles; ++i) {
      Pile left = std::move(piles.first[i]);
      Pile right = std::move(piles.second[i]);
      if (left.records.size() <= kLargestIndexed || level == kDeepestLevel) {
        RETURN_IF_ERROR(PairByIndex(left, right));
        continue;
      }
      Piles smaller;
      ASSIGN_OR_RETURN(smaller.first,
                       DealAgain(std::exchange(left, {}), level + 1));
      ASSIGN_OR_RETURN(smaller.second,
                       DealAgain(std::exchange(right, {}), level + 1));
      RETURN_IF_ERROR(Pair(std::move(smaller), level + 1));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status PairByIndex(const Pile& left, const Pile& right) const {
    absl::flat_hash_map<std::string_view, const std::byte*> unpaired;
    RETURN_IF_ERROR(left.ForEach([&](auto key, const std::byte* row) {
      unpaired.emplace(key, row);
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(right.ForEach([&](auto key, const std::byte* row) {
      const auto found = unpaired.extract(key);
      visit_(ToId(key), found.empty() ? nullptr : found.mapped(), row);
      return absl::OkStatus();
    }));
    for (const auto& [key, row] : unpaired) visit_(ToId(key), row, nullptr);
    return absl::OkStatus();
  }

  Id ToId(std::string_view key) const {
    if (as_text_) return std::string(key);
    return kernels::Read<int64_t>(
        reinterpret_cast<const std::byte*>(key.data()));
  }

  const bool as_text_;
  const RowPairVisitor visit_;
};

}  // namespace

absl::Status JoinRows(const RowSource& left, const RowSource& right,
                      absl::FunctionRef<bool(uint64_t)> wanted,
                      RowPairVisitor visit) {
  const RowJoin join(
      left.keys.type == KeyType::kString || right.keys.type == KeyType::kString,
      visit);
  ASSIGN_OR_RETURN(auto unpaired, join.PairInPlace(left, right, wanted));
  return join.Pair(std::move(unpaired), 0);
}

}  // namespace rowcall

#include "core/lookup/split.h"

#include <algorithm>

#include "core/base/assert.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// Longer bags become several runs, since a shard of release 0.1 can pause, or
// stop, only between runs.
constexpr size_t kLongestRun = 4096;

bool HasLongBag(std::span<const uint32_t> offsets) {
  return std::ranges::adjacent_find(offsets, [](uint32_t begin, uint32_t end) {
           return end - begin > kLongestRun;
         }) != offsets.end();
}

bool Scores(const ShardQuery& query) {
  return query.operation == Operation::kDot ||
         query.operation == Operation::kCosine;
}

// Each id's shard, or `shards` for one that is not sent.
std::vector<uint16_t> Owners(const IdList& ids, std::span<const Fate> fates,
                             const TableInfo& table, Strategy strategy,
                             int shards) {
  std::vector<uint16_t> owners(ids.size());
  const auto assign = [&](auto shard_of) {
    for (size_t i = 0; i < owners.size(); ++i) {
      owners[i] =
          fates.empty() || fates[i] == Fate::kFound ? shard_of(i) : shards;
    }
  };
  if (shards == 1) {
    assign([](size_t) { return 0; });
  } else if (table.key_type == KeyType::kString) {
    assign(
        [&](size_t i) { return ShardOfHash(HashKey(ids.strings[i]), shards); });
  } else if (table.key_type == KeyType::kInteger) {
    assign([&](size_t i) {
      return ShardOfHash(HashKey(ids.integers[i]), shards);
    });
  } else {
    const Partition partition(strategy, shards, table.base_rows);
    assign([&](size_t i) { return partition.Locate(ids.integers[i]).shard; });
  }
  return owners;
}

// `values` at `places`, each of them `width` wide, appended to `storage`,
// whose capacity must suffice.
template <typename T>
std::span<const T> Take(std::span<const T> values,
                        std::span<const uint32_t> places, size_t width,
                        std::vector<T>& storage) {
  if (values.empty()) return {};
  const size_t start = storage.size();
  storage.resize(start + places.size() * width);
  T* out = storage.data() + start;
  if (width == 1) {
    for (const uint32_t place : places) *out++ = values[place];
  } else {
    for (const uint32_t place : places)
      out = std::copy_n(&values[place * width], width, out);
  }
  return std::span(storage).subspan(start);
}

}  // namespace

Split::Split(const ShardQuery& whole, std::span<const uint32_t> offsets,
             std::span<const Fate> fates, const TableInfo& table,
             const Layout& layout) {
  ROWCALL_ASSERT(fates.empty() || fates.size() == whole.ids.size());
  ROWCALL_ASSERT(offsets.empty() || offsets.back() == whole.ids.size());
  if (whole.ids.size() == 0) return;
  const bool mirrored = IsMirrored(table, layout);
  const int shards = mirrored ? 1 : layout.shards;
  if (shards == 1 && fates.empty() && !HasLongBag(offsets)) {
    KeepWhole(whole, offsets, mirrored ? Share::kAnyShard : 0);
    return;
  }
  Deal(whole, offsets, Owners(whole.ids, fates, table, layout.strategy, shards),
       shards);
  CollectLists(whole, SliceOf(table, whole).width());
  if (mirrored && !shares_.empty()) shares_[0].shard = Share::kAnyShard;
}

Split Split::ToAll(const ShardQuery& whole, const TableInfo& table,
                   const Layout& layout) {
  Split split;
  const bool mirrored = IsMirrored(table, layout);
  for (int shard = 0; shard < (mirrored ? 1 : layout.shards); ++shard) {
    split.shares_.push_back(
        {.shard = mirrored ? Share::kAnyShard : shard, .query = whole});
  }
  return split;
}

int64_t Split::MostBytes(const ShardQuery& work, int64_t ids, int64_t bags,
                         bool weighted, const TableInfo& table,
                         const Layout& layout) {
  const int64_t shards = IsMirrored(table, layout) ? 1 : layout.shards;
  const int64_t runs =
      bags == 0 ? 0 : std::min<int64_t>(ids, bags * shards + ids / kLongestRun);
  const int64_t an_id =
      sizeof(uint16_t) + sizeof(uint32_t) + (weighted ? sizeof(float) : 0) +
      (table.key_type == KeyType::kString ? sizeof(std::string_view)
                                          : sizeof(int64_t));
  // Each run has a copy of its bag's vector.
  const int64_t a_run =
      2 * sizeof(uint32_t) +
      (Scores(work) ? SliceOf(table, work).width() * sizeof(float) : 0);
  // A share is also listed in its shard's call.
  const int64_t a_share = 3 * sizeof(Share);
  return ids * an_id + runs * a_run +
         std::max<int64_t>(std::min(ids, shards) - 1, 0) * a_share;
}

void Split::KeepWhole(const ShardQuery& whole,
                      std::span<const uint32_t> offsets, int shard) {
  lengths_.reserve(offsets.size());
  bags_.reserve(offsets.size());
  for (size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
    if (offsets[bag + 1] == offsets[bag]) continue;
    lengths_.push_back(offsets[bag + 1] - offsets[bag]);
    bags_.push_back(bag);
  }
  shares_.push_back({.shard = shard, .query = whole, .bags = bags_});
  shares_[0].query.lengths = lengths_;
}

// A counting sort by shard, which keeps each shard's ids in the query's order.
void Split::Deal(const ShardQuery& whole, std::span<const uint32_t> offsets,
                 std::span<const uint16_t> owners, int shards) {
  std::vector<uint32_t> ends(shards + 2);
  for (const uint16_t owner : owners) ++ends[owner + 1];
  for (int shard = 0; shard < shards; ++shard) ends[shard + 1] += ends[shard];
  positions_.resize(owners.size());
  for (size_t i = 0; i < owners.size(); ++i) positions_[ends[owners[i]]++] = i;

  const size_t most_runs = std::min(
      owners.size(), offsets.size() * shards + owners.size() / kLongestRun);
  lengths_.reserve(most_runs);
  bags_.reserve(most_runs);
  shares_.reserve(std::min<size_t>(shards, owners.size()));
  for (int shard = 0; shard < shards; ++shard) {
    const uint32_t begin = shard == 0 ? 0 : ends[shard - 1];
    if (begin == ends[shard]) continue;
    const auto positions =
        std::span(positions_).subspan(begin, ends[shard] - begin);

    const size_t first_run = bags_.size();
    auto bag_end = offsets.begin();
    for (auto run = positions.begin();
         !offsets.empty() && run != positions.end();) {
      // The next run is most often in the next bag.
      if (*bag_end <= *run) ++bag_end;
      if (*bag_end <= *run) {
        bag_end = std::upper_bound(bag_end, offsets.end(), *run);
      }
      const auto run_end = std::find_if(
          run, run + std::min<size_t>(positions.end() - run, kLongestRun),
          [&](uint32_t i) { return i >= *bag_end; });
      lengths_.push_back(run_end - run);
      bags_.push_back(bag_end - offsets.begin() - 1);
      run = run_end;
    }
    shares_.push_back({.shard = shard,
                       .query = whole,
                       .positions = positions,
                       .bags = std::span(bags_).subspan(first_run)});
    shares_.back().query.lengths = std::span(lengths_).subspan(first_run);
  }
}

void Split::CollectLists(const ShardQuery& whole, size_t width) {
  integers_.reserve(whole.ids.integers.size());
  strings_.reserve(whole.ids.strings.size());
  factors_.reserve(Scores(whole) ? bags_.size() * width : whole.factors.size());
  for (Share& share : shares_) {
    share.query.ids = {Take(whole.ids.integers, share.positions, 1, integers_),
                       Take(whole.ids.strings, share.positions, 1, strings_)};
    share.query.factors =
        Scores(whole) ? Take(whole.factors, share.bags, width, factors_)
                      : Take(whole.factors, share.positions, 1, factors_);
  }
}

}  // namespace rowcall

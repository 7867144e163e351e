#include "core/usage/sketch.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "core/partition/partition.h"

namespace rowcall {
namespace {

// These count the entries. Hash tables take up to about twice as much.
constexpr size_t kUsageBytes = size_t{3} << 20;
constexpr size_t kMostBytesOfATable = size_t{512} << 10;

constexpr uint32_t kHighestLevel = 63;

size_t EntryBytes(const Id& id) {
  const auto* key = std::get_if<std::string>(&id);
  return sizeof(Id) + sizeof(FrequentIds::Entry) +
         (key != nullptr ? key->size() : 0);
}

void FitTables(Usage& usage) {
  for (auto& [name, table] : usage.tables) {
    const size_t eighth =
        std::min(kMostBytesOfATable, kUsageBytes / usage.tables.size()) / 8;
    table.hottest.Fit(4 * eighth);
    table.most_missed.Fit(eighth);
    table.found.Fit(3 * eighth);
  }
}

// The rows that were drawn equally often, and their part of all the lookups.
struct Rank {
  double rows = 0;
  double count = 0;
};
using Ranks = std::map<uint64_t, Rank, std::greater<>>;  // By draws.

// The rows that happened to be drawn most are less hot than they look. By Good
// and Turing's estimate, those drawn r times take the lookups that the sample
// gave to those drawn r + 1 times.
void AddRow(const Tally& tally, double rows, double scale, Ranks& ranks) {
  constexpr uint64_t kCertainDraws = 64;
  ranks[tally.draws].rows += rows;
  ranks[tally.draws - (tally.draws < kCertainDraws ? 1 : 0)].count +=
      scale * static_cast<double>(tally.count);
}

// The few hottest rows decide much, so they are taken one by one. The sample of
// rows stands for the others.
Ranks RankRows(const TableUsage& usage, uint64_t total) {
  constexpr uint64_t kMostHeavyRows = 512;
  constexpr uint64_t kFewestHeavyDraws = 16;
  Ranks ranks;
  absl::flat_hash_set<uint64_t> heavy;
  uint64_t rest = total;
  for (const auto& [id, entry] : usage.hottest.entries()) {
    if (entry.tally.count <= total / kMostHeavyRows ||
        entry.tally.draws < kFewestHeavyDraws ||
        usage.most_missed.entries().contains(id)) {
      continue;
    }
    heavy.insert(RowSample::HashOf(id));
    rest -= std::min(rest, entry.tally.count);
    AddRow(entry.tally, 1, 1, ranks);
  }
  double sampled = 0;
  for (const auto& [hash, tally] : usage.found.rows()) {
    if (!heavy.contains(hash)) sampled += static_cast<double>(tally.count);
  }
  const double stands_for = std::exp2(usage.found.level());
  const double scale = static_cast<double>(rest) / std::max(sampled, 1.0);
  for (const auto& [hash, tally] : usage.found.rows()) {
    if (!heavy.contains(hash)) AddRow(tally, stands_for, scale, ranks);
  }
  return ranks;
}

}  // namespace

void FrequentIds::Add(const Id& id, const Tally& tally) {
  const auto [entry, added] = entries_.try_emplace(id, Entry{{}, forgotten_});
  if (added) bytes_ += EntryBytes(id);
  entry->second.tally += tally;
}

void FrequentIds::Fit(size_t bytes) {
  const auto most = [](const Entry& entry) {
    return entry.forgotten + entry.tally.count;
  };
  while (bytes_ > bytes) {
    std::vector<uint64_t> counts;
    counts.reserve(entries_.size());
    for (const auto& [id, entry] : entries_) counts.push_back(most(entry));
    const auto middle = counts.begin() + std::ssize(counts) / 2;
    std::ranges::nth_element(counts, middle);
    forgotten_ = std::max(forgotten_, *middle);
    absl::flat_hash_map<Id, Entry> kept(entries_.size() / 2);
    bytes_ = 0;
    for (const auto& [id, entry] : entries_) {
      if (most(entry) <= *middle) continue;
      kept.emplace(id, entry);
      bytes_ += EntryBytes(id);
    }
    entries_ = std::move(kept);
  }
}

std::vector<std::pair<Id, uint64_t>> FrequentIds::Top(size_t most) const {
  std::vector<std::pair<Id, uint64_t>> top;
  top.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) {
    top.emplace_back(id, entry.tally.count);
  }
  std::ranges::sort(top, [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  top.resize(std::min(most, top.size()));
  return top;
}

// The highest bits of a key's own hash choose its shard, and that of 0 is 0.
uint64_t RowSample::HashOf(const Id& id) {
  const uint64_t hash =
      std::visit([](const auto& key) { return HashKey(key); }, id);
  return HashKey(static_cast<int64_t>(~hash));
}

void RowSample::Add(uint64_t hash, const Tally& tally) {
  if (hash <= UINT64_MAX >> level_) rows_[hash] += tally;
}

void RowSample::RaiseLevel(uint32_t level) {
  if (level <= level_) return;
  level_ = std::min(level, kHighestLevel);
  for (const auto& [hash, tally] : std::exchange(rows_, {})) Add(hash, tally);
}

void RowSample::Fit(size_t bytes) {
  while (rows_.size() * sizeof(*rows_.begin()) > bytes &&
         level_ < kHighestLevel) {
    RaiseLevel(level_ + 1);
  }
}

void TableUsage::Add(std::span<const SampledId> sample) {
  for (const SampledId& one : sample) {
    const Tally tally = {.count = one.weight, .draws = 1};
    asked += tally;
    hottest.Add(one.id, tally);
    if (one.missed) {
      missed += tally;
      most_missed.Add(one.id, tally);
    } else {
      found.Add(RowSample::HashOf(one.id), tally);
    }
  }
}

void TableUsage::Add(const TableUsage& other) {
  asked += other.asked;
  missed += other.missed;
  for (const auto& [id, entry] : other.hottest.entries()) {
    hottest.Add(id, entry.tally);
  }
  for (const auto& [id, entry] : other.most_missed.entries()) {
    most_missed.Add(id, entry.tally);
  }
  found.RaiseLevel(other.found.level());
  for (const auto& [hash, tally] : other.found.rows()) found.Add(hash, tally);
}

double TableUsage::ShareOfHottest(double fraction, int64_t table_rows) const {
  if (asked.count <= missed.count) return 0;
  const uint64_t total = asked.count - missed.count;
  Ranks ranks = RankRows(*this, total);
  auto unseen = static_cast<double>(table_rows);
  for (const auto& [draws, rank] : ranks) unseen -= rank.rows;
  ranks[0].rows = std::max(unseen, 0.0);

  double room = std::ceil(fraction * static_cast<double>(table_rows));
  double count = 0;
  for (const auto& [draws, rank] : ranks) {
    if (rank.rows > room) {
      count += rank.count * room / rank.rows;
      break;
    }
    count += rank.count;
    room -= rank.rows;
  }
  return std::clamp(count / static_cast<double>(total), fraction, 1.0);
}

void Usage::Add(const IdSample& sample) {
  for (const auto& [name, ids] : sample) tables[name].Add(ids);
  FitTables(*this);
}

void Usage::Add(const Usage& other) {
  for (const auto& [name, table] : other.tables) tables[name].Add(table);
  FitTables(*this);
}

}  // namespace rowcall

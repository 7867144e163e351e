// Summaries of a stream of sampled ids, which take a fixed amount of memory and
// can be added together.

#ifndef ROWCALL_CORE_USAGE_SKETCH_H_
#define ROWCALL_CORE_USAGE_SKETCH_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/usage/id_sampler.h"
#include "rowcall/lookup.h"

namespace rowcall {

struct Tally {
  uint64_t count = 0;  // An estimate of how often something was asked for.
  uint64_t draws = 0;  // How often it was in the sample.

  void operator+=(const Tally& other) {
    count += other.count;
    draws += other.draws;
  }
};

// Finds the commonest ids by lossy counting. When it is full it forgets the
// half that could have been seen least. A tally covers only the time since its
// id was last forgotten, so it is whole for a common id and low for a rare one.
class FrequentIds {
 public:
  struct Entry {
    Tally tally;
    uint64_t forgotten = 0;  // The most that the id's count had been before.
  };

  void Add(const Id& id, const Tally& tally);
  void Fit(size_t bytes);

  // The highest count first.
  std::vector<std::pair<Id, uint64_t>> Top(size_t most) const;
  const absl::flat_hash_map<Id, Entry>& entries() const { return entries_; }

 private:
  absl::flat_hash_map<Id, Entry> entries_;
  size_t bytes_ = 0;
  uint64_t forgotten_ = 0;
};

// The whole tallies of a random part of the rows, which shows how lookups are
// spread over the rows that are too rare for FrequentIds. The part is those
// whose hash starts with level() zero bits, so every server picks the same.
class RowSample {
 public:
  static uint64_t HashOf(const Id& id);

  void Add(uint64_t hash, const Tally& tally);
  void RaiseLevel(uint32_t level);
  void Fit(size_t bytes);

  uint32_t level() const { return level_; }
  const absl::flat_hash_map<uint64_t, Tally>& rows() const { return rows_; }

 private:
  absl::flat_hash_map<uint64_t, Tally> rows_;
  uint32_t level_ = 0;
};

struct TableUsage {
  void Add(std::span<const SampledId> sample);
  void Add(const TableUsage& other);

  // The share of the ids found that the hottest `fraction` of the table's rows
  // took. It is too low while most rows in use are yet to be sampled.
  double ShareOfHottest(double fraction, int64_t table_rows) const;

  Tally asked;
  Tally missed;  // Of those.
  FrequentIds hottest;
  FrequentIds most_missed;
  RowSample found;
};

// What was asked of each table. The tables share its memory equally.
struct Usage {
  void Add(const IdSample& sample);
  void Add(const Usage& other);

  std::map<TableName, TableUsage> tables;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_USAGE_SKETCH_H_

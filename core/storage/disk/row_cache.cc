#include "core/storage/disk/row_cache.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <new>

#include "absl/numeric/int128.h"
#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {
namespace {

using std::memory_order_acquire;
using std::memory_order_relaxed;
using std::memory_order_release;

// S3-FIFO counts to 3. More tells the hotter half of the cache from the rest.
constexpr int kMostHits = 15;
constexpr uint64_t kFiller = ~uint64_t{0};  // The key of a ring's unused end.

uint64_t CacheKey(RowCache::Table table, uint64_t slot) {
  return static_cast<uint64_t>(table) * RowCache::kMostSlots + slot;
}

uint64_t Scramble(uint64_t key) {
  const absl::uint128 product = absl::uint128(key) * 0x9e3779b97f4a7c15;
  return (absl::Uint128High64(product) ^ absl::Uint128Low64(product)) *
         0xd6e8feb86659fd93;
}

// The element of `pages` that a key hashes to.
template <typename T>
T& Hashed(const Pages& pages, uint64_t key) {
  const absl::uint128 count = pages.size() / sizeof(T);
  return reinterpret_cast<T*>(
      pages.data())[absl::Uint128High64(count * Scramble(key))];
}

uint16_t Fingerprint(uint64_t key) { return Scramble(key) >> 8 | 1; }

}  // namespace

// The row follows it.
struct RowCache::Entry {
  std::byte* row() const {
    return reinterpret_cast<std::byte*>(const_cast<Entry*>(this + 1));
  }

  uint64_t key;
  std::atomic<uint32_t> next;  // In its chain; 0 at the end.
  uint16_t units;
  std::atomic<uint8_t> hits;
  bool warmed;
};

absl::StatusOr<std::unique_ptr<RowCache>> RowCache::Create(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 4096);
  std::unique_ptr<RowCache> cache(new RowCache);
  ASSIGN_OR_RETURN(cache->buckets_, Pages::Allocate(bytes / 48));
  ASSIGN_OR_RETURN(cache->ghosts_, Pages::Allocate(bytes / 256));
  const uint64_t rest = bytes - cache->buckets_.size() - cache->ghosts_.size();
  ASSIGN_OR_RETURN(cache->entries_, Pages::Allocate(rest));
  const int bits = cache->unit_bits_ = std::max<int>(
      std::bit_width(rest >> 32), std::countr_zero(sizeof(Entry)));
  const auto ring = [bits](uint64_t first, uint64_t size) {
    // Rows that come in while a reader is off its core must fit in this.
    const uint64_t spare = std::min(size / 8, (uint64_t{2} << 20) >> bits);
    return Ring{static_cast<uint32_t>(first), size, spare};
  };
  const uint64_t units = (rest >> bits) - 1;  // Unit 0 stands for none.
  const uint64_t small = units / 20;
  const MutexLock lock(cache->mutex_);
  cache->small_ = ring(1, small);
  cache->main_ = ring(1 + small, units - small);
  return cache;
}

RowCache::Entry& RowCache::At(uint32_t unit) const {
  return *reinterpret_cast<Entry*>(entries_.data() +
                                   (size_t{unit} << unit_bits_));
}

std::atomic<uint32_t>& RowCache::Bucket(uint64_t key) const {
  return Hashed<std::atomic<uint32_t>>(buckets_, key);
}

// Follows many chains in step, so that their cache misses overlap.
template <typename OnFound>
void RowCache::Probe(Table table, std::span<const uint64_t> slots,
                     OnFound on_found) const {
  struct Search {
    const std::atomic<uint32_t>* link;
    size_t index;
    Entry* entry;
  };
  std::array<Search, 256> searches;
  for (size_t first = 0; first < slots.size(); first += searches.size()) {
    size_t open = std::min(searches.size(), slots.size() - first);
    for (size_t i = 0; i < open; ++i) {
      searches[i].link = &Bucket(CacheKey(table, slots[first + i]));
      searches[i].index = first + i;
      __builtin_prefetch(searches[i].link);
    }
    while (open > 0) {
      size_t followed = 0;
      for (const Search& search : std::span(searches).first(open)) {
        const uint32_t unit = search.link->load(memory_order_acquire);
        __builtin_prefetch(&At(unit));
        searches[followed] = {nullptr, search.index, &At(unit)};
        followed += unit != 0 ? 1 : 0;
      }
      open = 0;
      for (const Search& search : std::span(searches).first(followed)) {
        if (search.entry->key == CacheKey(table, slots[search.index])) {
          on_found(search.index, *search.entry);
        } else {
          searches[open++] = {&search.entry->next, search.index, nullptr};
        }
      }
    }
  }
}

RowCache::Reading::Reading(RowCache& cache) : cache_(cache) {
  for (;; --*readers_) {
    const uint64_t epoch = cache.epoch_;
    readers_ = &cache.readers_[epoch % 2];
    ++*readers_;
    if (cache.epoch_ == epoch) return;
  }
}

void RowCache::Reading::Find(Table table, std::span<const uint64_t> slots,
                             RowAddress* out) const {
  std::fill_n(out, slots.size(), nullptr);
  int64_t found = 0;
  cache_.Probe(table, slots, [&](size_t i, Entry& entry) {
    // A hit that is lost in a race does no harm.
    const uint8_t hits = entry.hits.load(memory_order_relaxed);
    if (hits < kMostHits) entry.hits.store(hits + 1, memory_order_relaxed);
    out[i] = entry.row();
    ++found;
  });
  cache_.hits_.fetch_add(found, memory_order_relaxed);
  cache_.misses_.fetch_add(std::ssize(slots) - found, memory_order_relaxed);
}

RowCache::Table RowCache::Open(size_t row_bytes) {
  const MutexLock lock(mutex_);
  // A number is used again only when no entry has it in its key.
  auto unused = std::ranges::find_if(tables_, [](const TableState& state) {
    return !state.open && state.entries == 0;
  });
  if (unused == tables_.end()) unused = tables_.emplace(unused);
  *unused = {.open = true, .row_bytes = row_bytes};
  ROWCALL_ASSERT(tables_.size() < kFiller / kMostSlots);
  return static_cast<Table>(unused - tables_.begin());
}

void RowCache::Close(Table table) {
  const MutexLock lock(mutex_);
  TableState& closed = StateOf(CacheKey(table, 0));
  closed.open = false;
  closed_units_ += closed.entries * UnitsOf(closed);
  ReleaseHeld(table);
}

// Lets go of the rows that were warmed for `table`, or from it.
void RowCache::ReleaseHeld(Table table) {
  for (TableState& state : tables_) {
    if (&state == &StateOf(CacheKey(table, 0)) || state.forerunner == table) {
      held_units_ -= std::exchange(state.held_units, 0);
    }
  }
}

RowCache::Counts RowCache::counts() const {
  Counts counts{.hits = hits_, .misses = misses_};
  const MutexLock lock(mutex_);
  for (const TableState& state : tables_) {
    if (state.open) counts.row_bytes += state.entries * state.row_bytes;
  }
  return counts;
}

RowCache::TableState& RowCache::StateOf(uint64_t key) {
  return tables_[key / kMostSlots];
}

uint64_t RowCache::UnitsOf(const TableState& state) const {
  return ((sizeof(Entry) + state.row_bytes - 1) >> unit_bits_) + 1;
}

uint16_t& RowCache::Ghost(uint64_t key) {
  return Hashed<uint16_t>(ghosts_, key);
}

std::atomic<uint32_t>& RowCache::LinkTo(uint64_t key) const {
  for (std::atomic<uint32_t>* link = &Bucket(key);;) {
    const uint32_t unit = link->load(memory_order_relaxed);
    if (unit == 0 || At(unit).key == key) return *link;
    link = &At(unit).next;
  }
}

// Readers of the last epoch but one may have found what was evicted before the
// epoch last changed. Later readers cannot.
void RowCache::Reclaim() {
  for (int i = 0; i < 2 && readers_[(epoch_ + 1) % 2] == 0; ++i) {
    for (Ring* ring : {&small_, &main_}) {
      ring->reusable = std::exchange(ring->retired, ring->tail);
    }
    ++epoch_;
  }
}

uint32_t RowCache::Allocate(Ring& ring, uint64_t units) {
  // An entry does not wrap round the ring's end.
  const uint64_t left = ring.size - ring.head % ring.size;
  const uint64_t skipped = left < units ? left : 0;
  const uint64_t end = ring.head + skipped + units;
  if (end + ring.spare / 2 > ring.reusable + ring.size) Reclaim();
  if (end > ring.reusable + ring.size) return 0;
  if (skipped > 0) {
    new (&At(ring.first + ring.size - left))
        Entry{.key = kFiller, .units = static_cast<uint16_t>(skipped)};
  }
  ring.head = end;
  return ring.first + (end - units) % ring.size;
}

RowCache::Entry* RowCache::Add(Ring& ring, uint64_t key, RowAddress row) {
  TableState& state = StateOf(key);
  const uint64_t units = UnitsOf(state);
  // The rest of the spare space is for moving entries, without which the tail
  // could not advance.
  if (units > std::numeric_limits<uint16_t>::max() || units > ring.spare / 4 ||
      ring.used() + units > ring.size - ring.spare / 2) {
    return nullptr;
  }
  std::atomic<uint32_t>& link = LinkTo(key);
  const uint32_t unit = link == 0 ? Allocate(ring, units) : 0;
  if (unit == 0) return nullptr;
  auto* entry =
      new (&At(unit)) Entry{.key = key, .units = static_cast<uint16_t>(units)};
  std::memcpy(entry->row(), row, state.row_bytes);
  link.store(unit, memory_order_release);
  ++state.entries;
  return entry;
}

bool RowCache::MoveToMain(const Entry& entry, int hits) {
  const uint32_t unit = Allocate(main_, entry.units);
  if (unit == 0) return false;
  const auto* moved = new (&At(unit))
      Entry{entry.key, entry.next.load(memory_order_relaxed), entry.units,
            static_cast<uint8_t>(hits), entry.warmed};
  std::memcpy(moved->row(), entry.row(), StateOf(entry.key).row_bytes);
  LinkTo(entry.key).store(unit, memory_order_release);
  return true;
}

void RowCache::Remove(const Entry& entry) {
  std::atomic<uint32_t>& link = LinkTo(entry.key);
  ROWCALL_ASSERT(&At(link) == &entry);
  link.store(entry.next.load(memory_order_relaxed), memory_order_release);
  TableState& state = StateOf(entry.key);
  --state.entries;
  if (!state.open) closed_units_ -= entry.units;
}

void RowCache::TrimSmall(int steps) {
  while (small_.used() > small_.size - small_.spare && steps-- > 0) {
    const Entry& entry = At(small_.first + small_.tail % small_.size);
    if (entry.key != kFiller) {
      const int hits = entry.hits.load(memory_order_relaxed);
      const uint64_t filled = main_.used() + entry.units;
      // While the main queue has room, no row is turned away.
      const bool wanted =
          hits > 0 || filled + 2 * main_.spare < main_.size + closed_units_;
      if (!wanted || !StateOf(entry.key).open ||
          filled > main_.size - main_.spare / 2 || !MoveToMain(entry, hits)) {
        // If a ghost always gave way, rows that are read in a long cycle would
        // erase each other's for ever.
        uint16_t& ghost = Ghost(entry.key);
        if (ghost == 0 || Scramble(small_.tail) >> 63 != 0)
          ghost = Fingerprint(entry.key);
        Remove(entry);
      }
    }
    small_.tail += entry.units;
  }
}

void RowCache::TrimMain(int steps) {
  while (main_.used() > main_.size - main_.spare && steps-- > 0) {
    const Entry& entry = At(main_.first + main_.tail % main_.size);
    if (entry.key != kFiller) {
      const TableState& state = StateOf(entry.key);
      const int hits = entry.hits.load(memory_order_relaxed);
      const bool held = entry.warmed && state.held_units > 0;
      if (!held && (hits == 0 || !state.open)) {
        Remove(entry);
      } else if (!MoveToMain(entry, held ? hits : hits - 1)) {
        return;
      }
    }
    main_.tail += entry.units;
  }
}

void RowCache::Insert(Table table, std::span<const SlotRow> rows) {
  // A long run of hot rows at the tail is passed over several insertions.
  constexpr int kSteps = 32;
  const MutexLock lock(mutex_);
  for (const auto [slot, row] : rows) {
    ROWCALL_ASSERT(slot < kMostSlots);
    const uint64_t key = CacheKey(table, slot);
    if (Ghost(key) == Fingerprint(key)) {
      if (Add(main_, key, row) != nullptr) Ghost(key) = 0;
    } else if (Add(small_, key, row) == nullptr) {
      Ghost(key) = Fingerprint(key);
    }
    TrimSmall(kSteps);
    TrimMain(kSteps);
  }
}

void RowCache::Overwrite(Table table, std::span<const SlotRow> rows) {
  const MutexLock lock(mutex_);
  for (const auto [slot, row] : rows) {
    const uint64_t key = CacheKey(table, slot);
    if (const uint32_t unit = LinkTo(key); unit != 0) {
      std::memcpy(At(unit).row(), row, StateOf(key).row_bytes);
    }
  }
}

RowCache::Threshold RowCache::SampleThreshold() const {
  const std::span buckets(
      reinterpret_cast<const std::atomic<uint32_t>*>(buckets_.data()),
      buckets_.size() / sizeof(uint32_t));
  const auto sample = buckets.first(std::min<size_t>(buckets.size(), 4096));
  std::array<double, kMostHits + 1> units{};
  for (const std::atomic<uint32_t>& bucket : sample) {
    for (uint32_t unit = bucket; unit != 0; unit = At(unit).next) {
      const Entry& entry = At(unit);
      const TableState& state = tables_[entry.key / kMostSlots];
      if (state.open && !(entry.warmed && state.held_units > 0)) {
        units[entry.hits] += entry.units;
      }
    }
  }
  double room = static_cast<double>(main_.size) / 2 *
                static_cast<double>(sample.size()) /
                static_cast<double>(buckets.size());
  for (int hits = kMostHits; hits >= 0; room -= units[hits--]) {
    if (units[hits] > room) return {hits, room / units[hits]};
  }
  return {};
}

void RowCache::Warm(Table table, std::span<const SlotRow> rows, Table old,
                    std::span<const uint64_t> old_slots) {
  ROWCALL_ASSERT(rows.size() == old_slots.size());
  std::vector<std::pair<size_t, uint8_t>> cached;  // Each with its hits.
  {
    const Reading reading(*this);
    Probe(old, old_slots, [&](size_t i, const Entry& entry) {
      cached.emplace_back(i, entry.hits.load(memory_order_relaxed));
    });
  }
  for (const auto& [i, hits] : cached) {
    // The lock is taken row by row, because a load runs at a low priority.
    const MutexLock lock(mutex_);
    const uint64_t key = CacheKey(table, rows[i].slot);
    TableState& state = StateOf(key);
    // An earlier successor of `old` has been passed over.
    if (state.forerunner != old) ReleaseHeld(old);
    // Evictions wear hits down, so the threshold moves as they go on.
    if (state.forerunner != old || main_.head >= resample_at_) {
      threshold_ = SampleThreshold();
      resample_at_ = main_.head + main_.size / 32;
    }
    state.forerunner = old;
    const double draw = static_cast<double>(Scramble(key)) * 0x1p-64;
    if (hits < threshold_.hits || held_units_ > main_.size / 2 ||
        (hits == threshold_.hits && draw >= threshold_.share)) {
      continue;
    }
    TrimMain(1024);
    if (Entry* entry = Add(main_, key, rows[i].row)) {
      entry->hits = hits;
      entry->warmed = true;
      state.held_units += entry->units;
      held_units_ += entry->units;
    }
  }
}

}  // namespace rowcall

#include "core/execute/fetch.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/execute/cost.h"

namespace rowcall {
namespace {

// About the most that a Fetch copies, unless one bag has more.
constexpr size_t kFetchBytes = size_t{4} << 20;

const DiskRows* DiskRowsOf(const Turn::Step& step) {
  return step.snapshot->tables[step.stretch.table()]->disk();
}

// What a copy of one of the step's rows takes, with padding to align the next.
size_t CopyBytes(const DiskRows& table) {
  return (table.layout().row_bytes + sizeof(double) - 1) &
         ~(sizeof(double) - 1);
}

}  // namespace

std::optional<Extent> FetchExtent(std::span<const ShardQuery> queries,
                                  const Snapshot& snapshot, Extent most) {
  std::optional<Extent> extent;
  for (const ShardQuery& query : queries) {
    const DiskRows* rows = snapshot.tables[query.table]->disk();
    if (rows == nullptr) continue;
    const size_t ids = kFetchBytes / CopyBytes(*rows) + 1;
    most.cost = std::min(
        most.cost, ids * IdCost(snapshot.model->tables[query.table], query));
    extent = most;
  }
  return extent;
}

Fetch::Fetch(Turn turn) : turn_(std::move(turn)) {
  size_t ids = 0;
  for (const Turn::Step& step : turn_.steps()) {
    if (DiskRowsOf(step) != nullptr) ids += step.stretch.size();
  }
  addresses_.resize(ids);
  std::span<RowAddress> rest = addresses_;
  for (Turn::Step& step : turn_.steps()) {
    const DiskRows* table = DiskRowsOf(step);
    if (table == nullptr) continue;
    step.fetched = rest.first(step.stretch.size());
    rest = rest.subspan(step.fetched.size());
    step.stretch.Resolve(*step.snapshot, step.fetched.data());
    Find(*table, step.fetched);
  }
}

// Replaces each handle with the address of its row in the cache, or with null.
void Fetch::Find(const DiskRows& table, std::span<RowAddress> addresses) {
  if (!reading_) reading_.emplace(table.cache());
  constexpr size_t kBatch = 256;
  std::array<uint64_t, kBatch> slots;
  std::array<RowAddress*, kBatch> places;
  std::array<RowAddress, kBatch> found;
  for (size_t next = 0; next < addresses.size();) {
    size_t count = 0;
    for (; next < addresses.size() && count < kBatch; ++next) {
      if (!DiskRows::IsHandle(addresses[next])) continue;
      slots[count] = DiskRows::SlotOf(addresses[next]);
      places[count++] = &addresses[next];
    }
    reading_->Find(table.cached(), {slots.data(), count}, found.data());
    for (size_t i = 0; i < count; ++i) {
      *places[i] = found[i];
      if (found[i] == nullptr) misses_.push_back({&table, slots[i], places[i]});
    }
  }
}

void Fetch::ReadMisses(BlockReader& reader, Errand::Terms terms) {
  ROWCALL_ASSERT(has_misses());
  refusal_ = Start(reader, std::move(terms));
  reading_.reset();
  misses_ = std::vector<Miss>();
}

absl::Status Fetch::Start(BlockReader& reader, Errand::Terms terms) {
  size_t bytes = 0;
  for (const Turn::Step& step : turn_.steps()) {
    if (step.fetched.empty()) continue;
    bytes += step.fetched.size() * CopyBytes(*DiskRowsOf(step));
  }
  RETURN_IF_ERROR(memory_.emplace(reader.memory())
                      .Add(bytes + addresses_.size() * sizeof(RowAddress) +
                           misses_.size() * sizeof(BlockReads::Miss)));
  copies_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
  std::byte* out = copies_.get();

  // A delta's rows are copied too, so that rows which have come keep no version
  // in memory.
  for (const Turn::Step& step : turn_.steps()) {
    const DiskRows* table = DiskRowsOf(step);
    for (RowAddress& address : step.fetched) {
      if (address == nullptr) continue;
      std::memcpy(out, address, table->layout().row_bytes);
      address = std::exchange(out, out + CopyBytes(*table));
    }
  }

  std::ranges::sort(misses_, {}, [](const Miss& miss) {
    return std::pair(miss.table->cached(), miss.slot);
  });
  std::vector<BlockReads::Miss> distinct;
  distinct.reserve(misses_.size());
  for (const auto [table, slot, address] : misses_) {
    if (distinct.empty() || distinct.back().table != table ||
        distinct.back().slot != slot) {
      distinct.push_back(
          {table, slot, std::exchange(out, out + CopyBytes(*table))});
    }
    *address = distinct.back().out;
  }
  const auto reads = std::make_shared<BlockReads>(std::move(distinct));
  reads->Agree(std::move(terms));
  RETURN_IF_ERROR(reader.Start(reads));
  reads_ = Errand::Own(reads);
  return absl::OkStatus();
}

}  // namespace rowcall

#include "core/lookup/query_plan.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/lookup/top_k.h"

namespace rowcall {
namespace {

// Shorter rows cost less to fetch again than to find among the others.
constexpr size_t kLeastRepeatBytes = 32;

absl::Status NotInTable(const TableInfo& table, std::string_view what,
                        std::string_view advice) {
  if (table.key_type == KeyType::kDense) {
    return OutOfRange("{} is not in [0, {}){}", what, table.rows, advice);
  }
  return NotFound("{} is not in the table{}", what, advice);
}

// A key's sign is the caller's choice, so a negative one is shown both ways.
std::string Show(const TableInfo& table, int64_t id) {
  if (id >= 0 || table.key_type == KeyType::kDense) return std::to_string(id);
  return fmt::format("{} ({} unsigned)", id, static_cast<uint64_t>(id));
}

template <typename T>
std::span<const T> InOrder(std::span<const T> values,
                           std::span<const uint32_t> order,
                           std::vector<T>& storage) {
  if (values.empty() || order.empty()) return values;
  std::vector<T> ordered(order.size());
  std::ranges::transform(order, ordered.begin(),
                         [&](uint32_t i) { return values[i]; });
  storage = std::move(ordered);
  return storage;
}

absl::Status ArrangeIds(QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  const Query& query = *checked.query;
  plan.ids = {query.ids, query.keys};
  if (checked.table->key_type != KeyType::kString && !query.keys.empty()) {
    RETURN_IF_ERROR(ParseIds(query.keys, plan.integers));
    plan.ids = {.integers = plan.integers};
  }
  if (checked.gathers() || checked.work.ranks()) return absl::OkStatus();

  plan.bags = ArrangeBags(query, checked.ids, checked.bags);
  plan.ids = {InOrder(plan.ids.integers, plan.bags.order, plan.integers),
              InOrder(plan.ids.strings, plan.bags.order, plan.strings)};
  if (query.weights)
    plan.weights =
        InOrder(*query.weights, plan.bags.order, plan.ordered_weights);
  return absl::OkStatus();
}

// Settles the ids that no shard need hear of.
void SettleLocally(QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  if (checked.table->key_type == KeyType::kDense) {
    const auto rows = static_cast<uint64_t>(checked.table->rows);
    const std::span<const int64_t> ids = plan.ids.integers;
    const auto outside = [rows](int64_t id) {
      return static_cast<uint64_t>(id) >= rows;
    };
    for (auto at = std::find_if(ids.begin(), ids.end(), outside);
         at != ids.end(); at = std::find_if(at + 1, ids.end(), outside)) {
      const size_t i = at - ids.begin();
      plan.SetFate(i, plan.IsPadding(i) ? Fate::kPadding : Fate::kMissing);
    }
  }
  if (checked.pools() && checked.padding_id) {
    for (size_t i = 0; i < plan.ids.size(); ++i) {
      if (plan.IsPadding(i)) plan.SetFate(i, Fate::kPadding);
    }
  }
}

absl::Status PrepareStandIn(const CheckedQuery& checked, std::string_view field,
                            const std::optional<Id>& id, const Layout& layout,
                            StandIn& stand_in) {
  if (!id) return absl::OkStatus();
  const TableInfo& table = *checked.table;
  ShardQuery fetch = checked.work;
  fetch.operation = Operation::kGather;
  if (const auto* integer = std::get_if<int64_t>(&*id)) {
    if (table.key_type == KeyType::kDense &&
        (*integer < 0 || *integer >= table.rows)) {
      return StandInMissing(table, field, *id);
    }
    fetch.ids.integers = {integer, 1};
  } else {
    stand_in.key = std::get<std::string>(*id);
    fetch.ids.strings = {&stand_in.key, 1};
  }
  stand_in.split = Split(fetch, {}, {}, table, layout);
  return absl::OkStatus();
}

// A query is searched if one in `kRarest` of its first `kSample` ids repeats.
constexpr size_t kSample = 256;
constexpr size_t kRarest = 16;
constexpr size_t kMostSlots = size_t{1} << 16;

// A direct-mapped table remembers each slot's last new id. A collision only
// costs a row that is fetched twice, so there is no probing.
std::vector<Repeat> SearchForRepeats(std::span<const int64_t> ids) {
  std::vector<uint32_t> slots(
      std::min(kMostSlots, std::bit_ceil(4 * ids.size())));
  const int shift = 64 - std::countr_zero(slots.size());
  std::vector<Repeat> repeats(ids.size());
  size_t found = 0;
  // An unused slot points at position 0, which is as good a guess as any. The
  // loop has no branch, since repeats are unpredictable.
  for (uint32_t i = 1; i < ids.size(); ++i) {
    uint32_t& slot =
        slots[static_cast<uint64_t>(ids[i]) * 0x9e3779b97f4a7c15 >> shift];
    const uint32_t earlier = slot;
    const uint32_t same = ids[earlier] == ids[i] ? 1 : 0;
    repeats[found] = {i, earlier};
    found += same;
    slot = i - same * (i - earlier);
  }
  repeats.resize(found);
  return repeats;
}

// Most of the positions whose id came before, ascending. Finds none if there
// are so few that fetching their rows again is cheaper than looking for them.
std::vector<Repeat> FindRepeats(std::span<const int64_t> ids) {
  if (ids.size() < kSample ||
      SearchForRepeats(ids.first(kSample)).size() < kSample / kRarest)
    return {};
  return SearchForRepeats(ids);
}

}  // namespace

bool QueryPlan::IsPadding(size_t position) const {
  if (!checked.padding_id) return false;
  const auto* integer = std::get_if<int64_t>(&*checked.padding_id);
  return integer != nullptr ? ids.integers[position] == *integer
                            : ids.strings[position] ==
                                  std::get<std::string>(*checked.padding_id);
}

bool QueryPlan::IsVerbatim() const {
  const RowFormat& stored = checked.slice.format;
  return checked.gathers() && stored.quantization == Quantization::kNone &&
         stored.dtype == checked.dtype && checked.work.clip.max_norm == 0;
}

bool QueryPlan::NeedsConversion() const {
  return checked.gathers()
             ? !IsVerbatim()
             : checked.dtype != checked.slice.format.accumulator();
}

std::byte* QueryPlan::Output() {
  if (checked.query->out) return checked.query->out->data();
  if (!storage) storage.reset(new std::byte[checked.result_bytes]);
  return storage.get();
}

int64_t MostBytes(const Layout& layout, bool partial, const QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  const Query& query = *checked.query;
  int64_t an_id = sizeof(Fate);
  if (checked.gathers()) an_id += sizeof(Repeat);
  if (checked.table->key_type != KeyType::kString && !query.keys.empty()) {
    an_id += sizeof(int64_t);
  }
  // Sorting takes each id's bag and column. They are freed before the ids are
  // copied into that order.
  if (query.sparse) {
    an_id += 2 * sizeof(int64_t) + sizeof(uint32_t) + sizeof(float);
  }
  // Its place in the result's list of missing or unavailable ids.
  if (partial || query.on_missing != OnMissing::kError)
    an_id += sizeof(int64_t);

  int64_t bytes = checked.ids * an_id + checked.bags * sizeof(uint32_t) +
                  checked.result_bytes;
  if (checked.work.ranks()) bytes += TopKBytes(checked, layout);
  if (plan.NeedsConversion()) bytes += checked.peak_bytes;
  if (checked.default_id || checked.empty_bag_id) {
    bytes += 2 * checked.slice.Gathered().format.bytes();
  }
  return bytes + Split::MostBytes(checked.work, checked.ids, checked.bags,
                                  query.weights.has_value(), *checked.table,
                                  layout);
}

absl::Status Prepare(const Layout& layout, bool find_repeats, QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  RETURN_IF_ERROR(ArrangeIds(plan));
  SettleLocally(plan);
  RETURN_IF_ERROR(CheckNoneMissing(plan));
  if (checked.work.ranks()) return SplitTopK(layout, plan);
  RETURN_IF_ERROR(PrepareStandIn(checked, "default_id", checked.default_id,
                                 layout, plan.default_row));
  RETURN_IF_ERROR(PrepareStandIn(checked, "empty_bag_id", checked.empty_bag_id,
                                 layout, plan.empty_bag_row));

  if (find_repeats && checked.gathers() &&
      checked.slice.Gathered().format.bytes() >= kLeastRepeatBytes) {
    plan.repeats = FindRepeats(plan.ids.integers);
    for (const Repeat& repeat : plan.repeats)
      plan.SetFate(repeat.position, Fate::kRepeat);
  }
  ShardQuery whole = checked.work;
  whole.ids = plan.ids;
  whole.factors = checked.query->score_against.value_or(plan.weights);
  plan.split =
      Split(whole, plan.bags.offsets, plan.fates, *checked.table, layout);
  return absl::OkStatus();
}

absl::Status ParseIds(std::span<const std::string_view> keys,
                      std::vector<int64_t>& ids) {
  ids.reserve(keys.size());
  for (const std::string_view key : keys) {
    const std::optional<int64_t> id = ParseIntegerKey(key);
    if (!id) {
      return InvalidArgument("id {} at position {} is not a 64-bit integer",
                             Quote(key), ids.size());
    }
    ids.push_back(*id);
  }
  return absl::OkStatus();
}

absl::Status CheckNoneMissing(const QueryPlan& plan) {
  if (plan.checked.query->on_missing != OnMissing::kError)
    return absl::OkStatus();
  std::optional<size_t> first;
  for (size_t i = 0; i < plan.fates.size(); ++i) {
    if (plan.fates[i] != Fate::kMissing) continue;
    if (!first || plan.QueryPosition(i) < plan.QueryPosition(*first)) first = i;
  }
  if (!first) return absl::OkStatus();
  const TableInfo& table = *plan.checked.table;
  return NotInTable(
      table,
      fmt::format("{} {} at position {}",
                  table.key_type == KeyType::kDense ? "id" : "key",
                  plan.ids.strings.empty()
                      ? Show(table, plan.ids.integers[*first])
                      : Quote(plan.ids.strings[*first]),
                  plan.QueryPosition(*first)),
      fmt::format("; set on_missing to \"{}\" to allow it",
                  plan.checked.work.ranks() ? "skip" : "zeros"));
}

absl::Status StandInMissing(const TableInfo& table, std::string_view field,
                            const Id& id) {
  const auto* integer = std::get_if<int64_t>(&id);
  return NotInTable(
      table,
      fmt::format("{} {}", field,
                  integer != nullptr ? Show(table, *integer)
                                     : Quote(std::get<std::string>(id))),
      "");
}

}  // namespace rowcall

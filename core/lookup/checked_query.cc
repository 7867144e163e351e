#include "core/lookup/checked_query.h"

#include <algorithm>
#include <string>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/lookup/bags.h"
#include "core/lookup/top_k.h"
#include "core/storage/table_info.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

constexpr size_t kMaxRank = 32;

absl::Status UnknownTable(const std::string& name, const ModelInfo& model) {
  return NotFound("table {} is not in model {}, which has {}", Quote(name),
                  Quote(model.name), ListNames(model.tables, &TableInfo::name));
}

absl::StatusOr<Dims> CheckIds(const Query& query, const TableInfo& table) {
  if (!query.ids.empty() && !query.keys.empty()) {
    return InvalidArgument("give ids or keys, not both");
  }
  if (table.key_type == KeyType::kString && !query.ids.empty()) {
    return InvalidArgument(
        "its keys are strings, but got the integer {0}; pass it as \"{0}\"",
        query.ids[0]);
  }
  if (query.sparse && query.sparse->dense_shape.size() > kMaxRank) {
    return InvalidArgument("dense_shape has rank {}; the most is {}",
                           query.sparse->dense_shape.size(), kMaxRank);
  }
  const auto count = std::ssize(query.ids) + std::ssize(query.keys);
  if (!query.shape) return Dims{count};
  const Dims& shape = *query.shape;
  if (shape.size() > kMaxRank) {
    return InvalidArgument("ids have rank {}; the most is {}", shape.size(),
                           kMaxRank);
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      SaturatingProduct(shape) != count) {
    return InvalidArgument("shape {} does not fit {} ids", FormatShape(shape),
                           count);
  }
  return shape;
}

// Sets the columns and returns the shape of one row in the result.
absl::StatusOr<Dims> CheckColumns(CheckedQuery& checked) {
  const TableInfo& table = *checked.table;
  const auto last_axis = static_cast<int64_t>(LastAxis(table));
  const auto [begin, end] =
      checked.query->columns.value_or(Columns{0, last_axis});
  if (checked.query->columns && table.row_shape.empty()) {
    return InvalidArgument("its rows are scalars and have no columns");
  }
  if (begin < 0 || begin > end || end > last_axis) {
    return InvalidArgument("columns [{}, {}) are not a range within [0, {})",
                           begin, end, last_axis);
  }
  checked.work.first_column = begin;
  checked.work.column_count = end - begin;
  checked.slice = SliceOf(table, checked.work);
  Dims shape = table.row_shape;
  if (!shape.empty()) shape.back() = end - begin;
  return shape;
}

// Fields that need floating rows, or another field, or the lack of one.
absl::Status CheckCombinations(const Query& query, const TableInfo& table) {
  const bool pools = query.combiner != Combiner::kNone;
  for (const auto& [given, field] :
       {std::pair{pools, "a combiner"},
        {query.max_norm.has_value(), "max_norm"},
        {query.score_against.has_value(), "score_against"}}) {
    if (given && !IsFloating(table.dtype)) {
      return InvalidArgument("{} needs floating rows, and these are {}", field,
                             Name(table.dtype));
    }
  }
  for (const auto& [given, field] :
       {std::pair{query.lengths.has_value(), "lengths"},
        {query.offsets.has_value(), "offsets"},
        {query.sparse.has_value(), "sparse"},
        {query.weights.has_value(), "weights"},
        {query.empty_bag_id.has_value(), "empty_bag_id"},
        {query.on_missing == OnMissing::kSkip, "on_missing \"skip\""}}) {
    if (given && !pools) {
      return InvalidArgument("{} needs a combiner: sum, mean, sqrtn or max",
                             field);
    }
  }
  if (pools && query.score_against) {
    return InvalidArgument("give a combiner or score_against, not both");
  }
  if (query.metric != Metric::kDot && !query.score_against) {
    return InvalidArgument("metric needs score_against");
  }
  if (query.weights && query.combiner == Combiner::kMax) {
    return InvalidArgument("the combiner max takes no weights");
  }
  if ((query.on_missing == OnMissing::kDefault) !=
      query.default_id.has_value()) {
    return InvalidArgument(
        "on_missing \"default\" and default_id go together; give both or "
        "neither");
  }
  if (query.max_norm && !(*query.max_norm > 0)) {
    return InvalidArgument("max_norm is {}; it must be a positive number",
                           *query.max_norm);
  }
  if (!(query.norm_type > 0)) {
    return InvalidArgument("norm_type is {}; it must be a positive number",
                           query.norm_type);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Id>> InOwnForm(const std::optional<Id>& id,
                                            const char* field,
                                            const TableInfo& table) {
  if (!id) return id;
  const auto* text = std::get_if<std::string>(&*id);
  if (table.key_type == KeyType::kString) {
    if (text != nullptr) return id;
    return InvalidArgument(
        "its keys are strings, but {0} is the integer {1}; pass it as \"{1}\"",
        field, std::get<int64_t>(*id));
  }
  if (text == nullptr) return id;
  if (const auto number = ParseIntegerKey(*text))
    return std::optional<Id>(*number);
  return InvalidArgument("{} {} is not a 64-bit integer", field, Quote(*text));
}

// Sets the operation, the bags and the result's shape.
absl::Status CheckOperation(const Dims& ids_shape, const Dims& row_shape,
                            CheckedQuery& checked) {
  const Query& query = *checked.query;
  if (query.score_against) {
    checked.work.operation =
        query.metric == Metric::kCosine ? Operation::kCosine : Operation::kDot;
    checked.shape = ids_shape;
    checked.bags = SaturatingProduct(std::span(ids_shape).first(
        ids_shape.empty() ? 0 : ids_shape.size() - 1));
    const auto width = static_cast<int64_t>(checked.slice.width());
    if (std::ssize(*query.score_against) ==
        SaturatingMultiply(checked.bags, width)) {
      return absl::OkStatus();
    }
    return InvalidArgument(
        "score_against has {} values, but ids of shape {} take {} vector(s) of "
        "width {}",
        query.score_against->size(), FormatShape(ids_shape), checked.bags,
        width);
  }
  if (checked.pools()) {
    checked.work.operation =
        query.combiner == Combiner::kMax ? Operation::kMax : Operation::kSum;
    ASSIGN_OR_RETURN(checked.shape, CheckBags(query, ids_shape));
    checked.bags = SaturatingProduct(checked.shape);
    if (query.weights && std::ssize(*query.weights) != checked.ids) {
      return InvalidArgument("got {} weights for {} ids; give one for each",
                             query.weights->size(), checked.ids);
    }
  } else {
    checked.shape = ids_shape;
  }
  checked.shape.insert(checked.shape.end(), row_shape.begin(), row_shape.end());
  return absl::OkStatus();
}

// Sets the result's type and size.
absl::Status CheckResult(CheckedQuery& checked) {
  const Query& query = *checked.query;
  const RowFormat& stored = checked.slice.format;
  const DType natural = checked.gathers() ? stored.dtype : stored.accumulator();
  checked.dtype = query.dtype.value_or(natural);
  if (checked.dtype != natural && !IsFloating(checked.dtype)) {
    return InvalidArgument("dtype {} is neither floating nor the rows' own, {}",
                           Name(checked.dtype), Name(stored.dtype));
  }
  const int64_t values = SaturatingProduct(checked.shape);
  const size_t value_size = SizeOf(checked.dtype);
  checked.result_bytes = SaturatingMultiply(values, value_size);
  checked.peak_bytes =
      std::max(checked.result_bytes,
               checked.gathers()
                   ? SaturatingMultiply(checked.ids,
                                        checked.slice.Gathered().format.bytes())
                   : SaturatingMultiply(values, SizeOf(natural)));
  // Stand-in rows are fetched however small the result is.
  if (checked.default_id || checked.empty_bag_id) {
    checked.peak_bytes = std::max<int64_t>(
        checked.peak_bytes, checked.slice.Gathered().format.bytes());
  }
  if (!query.out) return absl::OkStatus();
  if (std::ssize(*query.out) < checked.result_bytes) {
    return InvalidArgument(
        "out has {} bytes, but a {} result of shape {} takes {}",
        query.out->size(), Name(checked.dtype), FormatShape(checked.shape),
        checked.result_bytes);
  }
  if (reinterpret_cast<uintptr_t>(query.out->data()) % value_size != 0) {
    return InvalidArgument("out is not aligned for {}", Name(checked.dtype));
  }
  return absl::OkStatus();
}

absl::Status CheckFields(CheckedQuery& checked) {
  const Query& query = *checked.query;
  const TableInfo& table = *checked.table;
  if (!query.top_k) RETURN_IF_ERROR(CheckCombinations(query, table));
  ASSIGN_OR_RETURN(const Dims ids_shape, CheckIds(query, table));
  checked.ids = std::ssize(query.ids) + std::ssize(query.keys);
  checked.work.clip = {query.max_norm.value_or(0), query.norm_type};
  ASSIGN_OR_RETURN(checked.default_id,
                   InOwnForm(query.default_id, "default_id", table));
  ASSIGN_OR_RETURN(checked.padding_id,
                   InOwnForm(query.padding_id, "padding_id", table));
  ASSIGN_OR_RETURN(checked.empty_bag_id,
                   InOwnForm(query.empty_bag_id, "empty_bag_id", table));
  ASSIGN_OR_RETURN(const Dims row_shape, CheckColumns(checked));
  if (query.top_k) return CheckTopK(checked);
  RETURN_IF_ERROR(CheckOperation(ids_shape, row_shape, checked));
  return CheckResult(checked);
}

}  // namespace

absl::StatusOr<CheckedQuery> CheckQuery(const Query& query,
                                        const ModelInfo& model) {
  const auto table =
      std::ranges::lower_bound(model.tables, query.table, {}, &TableInfo::name);
  if (table == model.tables.end() || table->name != query.table) {
    return UnknownTable(query.table, model);
  }
  CheckedQuery checked{.query = &query, .table = &*table};
  checked.work.table = table - model.tables.begin();
  if (const absl::Status status = CheckFields(checked); !status.ok()) {
    return InTable(status, query.table);
  }
  return checked;
}

}  // namespace rowcall

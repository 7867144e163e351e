#include "client/cli/query_flags.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/base/text.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

using flags::UsageError;
using flags::Value;

template <typename T>
Value AnyDouble(T* target) {
  return {[=](std::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(*target, ParseDouble(text));
    return absl::OkStatus();
  }};
}

// A key as it stands, or as a JSON string.
Value OneId(std::optional<Id>* target) {
  return {[=](std::string_view text) -> absl::Status {
    *target = std::string(text);
    if (!text.starts_with('"')) return absl::OkStatus();
    ASSIGN_OR_RETURN(const List list, ParseList(text, Items::kIds));
    *target = list.items.front();
    return absl::OkStatus();
  }};
}

Value ColumnRange(std::optional<Columns>* target) {
  return {[=](std::string_view text) {
    std::string commas(text);
    std::ranges::replace(commas, ':', ',');
    std::optional<std::vector<int64_t>> ends;
    if (!Integers(&ends).set(commas).ok() || ends->size() != 2) {
      return InvalidArgument("{} is not a range such as 0:16", Quote(text));
    }
    *target = Columns{ends->front(), ends->back()};
    return absl::OkStatus();
  }};
}

Value DTypeChoice(std::optional<DType>* target) {
  std::vector<std::pair<std::string_view, DType>> choices;
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    choices.emplace_back(Name(static_cast<DType>(i)), static_cast<DType>(i));
  }
  return flags::Choice(target, choices);
}

absl::Status DecodeHex(std::string& key) {
  if (key.size() % 2 != 0 || !std::ranges::all_of(key, absl::ascii_isxdigit)) {
    return UsageError("--hex-keys: {} is not pairs of hex digits", Quote(key));
  }
  key = absl::HexStringToBytes(key);
  return absl::OkStatus();
}

// Whether two shapes lay out their values alike: axes of size 1 do not count.
bool Alike(std::span<const int64_t> a, std::span<const int64_t> b) {
  const auto counts = [](int64_t size) { return size != 1; };
  Dims left;
  Dims right;
  std::ranges::copy_if(a, std::back_inserter(left), counts);
  std::ranges::copy_if(b, std::back_inserter(right), counts);
  return left == right;
}

std::span<const int64_t> Leading(const Dims& shape) {
  return std::span(shape).first(shape.empty() ? 0 : shape.size() - 1);
}

}  // namespace

void AddRequestFlags(flags::CommandLine& line, Request* request) {
  line.Add("--model", "NAME", flags::Text(&request->model),
           "Needless where there is only one");
  line.Add("--version", "N", flags::Integer(&request->version),
           "Read exactly this version");
  line.Add("--min-version", "N", flags::Integer(&request->min_version),
           "Fail if an older version is being served");
  line.Add("--allow-partial", &request->allow_partial,
           "Answer even if shards fail, and mark their ids as unavailable");
}

void AddMetricFlag(flags::CommandLine& line, Metric* metric) {
  line.Add("--metric", "HOW",
           flags::Choice(metric,
                         {{"dot", Metric::kDot}, {"cosine", Metric::kCosine}}),
           "How to score: dot or cosine");
}

QueryFlags::QueryFlags(flags::CommandLine& line) {
  line.Group("Ids");
  line.Add("TABLE", flags::Text(&query_.table), "The table to read");
  line.Add("IDS", Ids(&ids_.list),
           R"(A list: 3,1,4, or JSON such as [[0,1],[1,0]] or ["cat","dog"], )"
           "or @FILE, or @- for stdin");
  line.Add("--shape", "LIST", Integers(&shape_), "Give the ids this shape");
  line.Add("--hex-keys", &hex_keys_, "Every key is given as hex digits");
  line.Add("--on-missing", "WHAT",
           flags::Choice(&query_.on_missing, {{"error", OnMissing::kError},
                                              {"zeros", OnMissing::kZeros},
                                              {"default", OnMissing::kDefault},
                                              {"skip", OnMissing::kSkip}}),
           "For an id that the table lacks: error, zeros, default or skip");
  line.Add("--default-id", "ID", OneId(&query_.default_id),
           "The row for --on-missing default");
  line.Add("--padding-id", "ID", OneId(&query_.padding_id),
           "An id to leave out of bags");
  AddBagFlags(line);
  AddRowFlags(line);
}

void QueryFlags::AddBagFlags(flags::CommandLine& line) {
  line.Group("Bags");
  line.Add("--combiner", "HOW",
           flags::Choice(&query_.combiner, {{"sum", Combiner::kSum},
                                            {"mean", Combiner::kMean},
                                            {"sqrtn", Combiner::kSqrtN},
                                            {"max", Combiner::kMax}}),
           "Pool each bag, by default the ids' last axis: sum, mean, sqrtn or "
           "max");
  line.Add("--lengths", "LIST", Integers(&lengths_), "The size of each bag");
  line.Add("--offsets", "LIST", Integers(&offsets_),
           "Where each bag starts, then the number of ids");
  line.Add("--indices", "LIST", Integers(&indices_),
           "The index of each id in a sparse COO tensor");
  line.Add("--dense-shape", "LIST", Integers(&dense_shape_),
           "That tensor's shape");
  line.Add("--weights", "LIST", Floats(&weights_, &weights_shape_),
           "One for each id");
  line.Add("--empty-bag-id", "ID", OneId(&query_.empty_bag_id),
           "The row for an empty bag");
}

void QueryFlags::AddRowFlags(flags::CommandLine& line) {
  line.Group("Rows");
  line.Add("--columns", "BEGIN:END", ColumnRange(&query_.columns),
           "Take this range of each row's last axis");
  line.Add("--max-norm", "X", AnyDouble(&query_.max_norm),
           "Scale down the rows whose norm is larger");
  line.Add("--norm-type", "P", AnyDouble(&query_.norm_type),
           "The p of that norm (default 2)");
  line.Add("--score-against", "LIST", Floats(&vectors_, &vectors_shape_),
           "Score the rows of ids [..., K] against vectors [..., D]");
  AddMetricFlag(line, &query_.metric);
  line.Add("--dtype", "TYPE", DTypeChoice(&query_.dtype),
           "The result's type, such as float32");
}

absl::StatusOr<Query> QueryFlags::Build() {
  RETURN_IF_ERROR(BuildIds());
  if (indices_.has_value() != dense_shape_.has_value()) {
    return UsageError("--indices and --dense-shape go together");
  }
  if (indices_) {
    query_.sparse = {*indices_, {dense_shape_->begin(), dense_shape_->end()}};
  }
  if (lengths_) query_.lengths = *lengths_;
  if (offsets_) query_.offsets = *offsets_;
  if (weights_) query_.weights = *weights_;
  if (vectors_) query_.score_against = *vectors_;
  RETURN_IF_ERROR(CheckShapes());
  return query_;
}

absl::Status QueryFlags::BuildIds() {
  if (hex_keys_) {
    for (std::string& key : ids_.list.items) RETURN_IF_ERROR(DecodeHex(key));
    for (std::optional<Id>* id :
         {&query_.default_id, &query_.padding_id, &query_.empty_bag_id}) {
      if (*id) RETURN_IF_ERROR(DecodeHex(std::get<std::string>(**id)));
    }
  }
  ids_.list.all_json_integers &= !hex_keys_;
  ids_.View(query_.ids, query_.keys);

  query_.shape = ids_.list.shape;
  // A lone id is a scalar, except where an axis is needed.
  if (ids_.list.shape.empty() &&
      (query_.combiner != Combiner::kNone || vectors_)) {
    query_.shape = Dims{1};
  }
  if (shape_) query_.shape = Dims(shape_->begin(), shape_->end());
  return absl::OkStatus();
}

// A query carries its weights and vectors flat, so only here can [4, 2] be told
// from [2, 4]. JSON cannot spell every empty shape.
absl::Status QueryFlags::CheckShapes() const {
  if (ids_.list.items.empty()) return absl::OkStatus();
  const Dims& ids = *query_.shape;
  if (weights_shape_.size() > 1 && ids.size() > 1 &&
      !Alike(weights_shape_, ids)) {
    return InvalidArgument("table {}: weights have shape {} but the ids {}",
                           Quote(query_.table), FormatShape(weights_shape_),
                           FormatShape(ids));
  }
  if (vectors_shape_.size() > 1 &&
      !Alike(Leading(vectors_shape_), Leading(ids))) {
    return InvalidArgument(
        "table {}: score_against has shape {} but the ids {}; only the last "
        "axis may differ",
        Quote(query_.table), FormatShape(vectors_shape_), FormatShape(ids));
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli

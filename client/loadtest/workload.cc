#include "client/loadtest/workload.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/execute/ranking.h"

namespace rowcall::loadtest {
namespace {

using Text = std::string_view;

constexpr int64_t kMostIds = int64_t{1} << 26;
constexpr int64_t kMostRows = int64_t{1} << 40;
constexpr double kTiny = std::numeric_limits<double>::min();
constexpr double kNoLimit = std::numeric_limits<double>::infinity();

template <typename T>
bool Parse(Text text, T least, T most, T& value) {
  const std::optional<T> number = ParseAs<T>(text);
  value = number.value_or(value);
  return number >= least && number <= most;
}

absl::Status Expect(bool ok, Text text, Text wanted) {
  if (ok) return absl::OkStatus();
  return InvalidArgument("{} is not {}", Quote(text), wanted);
}

absl::Status SetCount(Text text, int64_t most, int64_t& count) {
  return Expect(Parse<int64_t>(text, 1, most, count), text,
                fmt::format("a whole number from 1 to {}", most));
}

// Two whole numbers, in order, around `separator`.
bool ParseRange(Text text, char separator, int64_t& low, int64_t& high) {
  const size_t at = text.find(separator);
  return at != Text::npos &&
         Parse<int64_t>(text.substr(0, at), 0, kMostIds, low) &&
         Parse<int64_t>(text.substr(at + 1), low, kMostIds, high);
}

template <typename T>
absl::Status SetChoice(Text text,
                       std::initializer_list<std::pair<Text, T>> choices,
                       T& value) {
  std::string names;
  for (const auto& [name, choice] : choices) {
    if (name == text) {
      value = choice;
      return absl::OkStatus();
    }
    names += fmt::format("{}{}", names.empty() ? "one of " : ", ", name);
  }
  return Expect(false, text, names);
}

absl::Status SetFloating(Text text, DType& dtype) {
  dtype = ParseDType(text).value_or(DType::kBool);
  return Expect(IsFloating(dtype), text,
                "one of float16, bfloat16, float32, float64");
}

// A decimal string spells an integer id, so text serves for any table.
template <std::optional<Id> Query::* kField>
absl::Status SetId(Text text, QuerySpec& spec) {
  spec.fixed.*kField = std::string(text);
  return absl::OkStatus();
}

constexpr auto kFields = std::to_array<Field>({
    {"table", "", "",
     [](Text text, QuerySpec& spec) {
       spec.fixed.table = text;
       return Expect(!text.empty(), text, "a table's name");
     }},
    {"rows", "", "",
     [](Text text, QuerySpec& spec) {
       return SetCount(text, kMostRows, spec.rows);
     }},
    {"dim", "", "",
     [](Text text, QuerySpec& spec) {
       return SetCount(text, 1 << 20, spec.dim);
     }},
    {"storage", "", "",
     [](Text text, QuerySpec& spec) {
       return SetFloating(text, spec.storage);
     }},
    {"batch", "N", "Ids in a query (1024), or bags if it pools (32)",
     [](Text text, QuerySpec& spec) {
       return SetCount(text, kMostIds, spec.batch.emplace());
     }},
    {"bag", "N|MIN-MAX", "Pool bags of this many ids",
     [](Text text, QuerySpec& spec) {
       BagSize& bag = spec.bag.emplace();
       if (Parse<int64_t>(text, 1, kMostIds, bag.least)) {
         bag.most = bag.least;
         return absl::OkStatus();
       }
       return Expect(ParseRange(text, '-', bag.least, bag.most) && bag.most > 0,
                     text, "a size such as 80 or a range such as 0-160");
     }},
    {"zipf", "S", "Draw ids by Zipf's law with this exponent, not uniformly",
     [](Text text, QuerySpec& spec) {
       return Expect(Parse(text, 0.0, 10.0, spec.skew.zipf), text,
                     "an exponent from 0 to 10, such as 1.05");
     }},
    {"skew", "meta|none",
     "Draw ids as unevenly as Meta's DLRM traces have them",
     [](Text text, QuerySpec& spec) {
       return SetChoice(text, {{"meta", true}, {"none", false}},
                        spec.skew.meta);
     }},
    {"missing", "FRACTION", "The share of ids that the table lacks",
     [](Text text, QuerySpec& spec) {
       return Expect(Parse(text, 0.0, 1.0, spec.missing), text,
                     "a fraction from 0 to 1");
     }},
    {"replay", "FILE[:COLUMN]", "Send the ids of a log, over and over",
     [](Text text, QuerySpec& spec) {
       spec.replay = text;
       return Expect(!text.empty(), text, "a file's name");
     }},
    {"combiner", "NAME", "sum (the default for bags), mean, sqrtn or max",
     [](Text text, QuerySpec& spec) {
       return SetChoice(text,
                        {{"sum", Combiner::kSum},
                         {"mean", Combiner::kMean},
                         {"sqrtn", Combiner::kSqrtN},
                         {"max", Combiner::kMax}},
                        spec.fixed.combiner);
     }},
    {"weighted", "", "Give each id of a bag a random weight",
     [](Text text, QuerySpec& spec) {
       return SetChoice(text, {{"true", true}, {"false", false}},
                        spec.weighted);
     }},
    {"score", "METRIC", "Score the rows against a random vector: dot or cosine",
     [](Text text, QuerySpec& spec) {
       spec.scored = true;
       return SetChoice(text,
                        {{"dot", Metric::kDot}, {"cosine", Metric::kCosine}},
                        spec.fixed.metric);
     }},
    {"top", "K",
     "Find the table's K best rows for each of --batch random vectors (1)",
     [](Text text, QuerySpec& spec) {
       return SetCount(text, kMostK, spec.fixed.top_k.emplace().k);
     }},
    {"columns", "BEGIN:END", "Read this range of a row's last axis",
     [](Text text, QuerySpec& spec) {
       auto& [begin, end] = spec.fixed.columns.emplace();
       return Expect(ParseRange(text, ':', begin, end) ||
                         ParseRange(text, ',', begin, end),
                     text, "a range such as 0:16");
     }},
    {"max_norm", "X", "Clip each row to this norm",
     [](Text text, QuerySpec& spec) {
       return Expect(
           Parse(text, kTiny, kNoLimit, spec.fixed.max_norm.emplace()), text,
           "a positive number");
     }},
    {"norm_type", "P", "The p of that norm (2)",
     [](Text text, QuerySpec& spec) {
       return Expect(Parse(text, kTiny, kNoLimit, spec.fixed.norm_type), text,
                     "a positive number");
     }},
    {"on_missing", "WHAT", "error, zeros, default or skip",
     [](Text text, QuerySpec& spec) {
       return SetChoice(text,
                        {{"error", OnMissing::kError},
                         {"zeros", OnMissing::kZeros},
                         {"default", OnMissing::kDefault},
                         {"skip", OnMissing::kSkip}},
                        spec.fixed.on_missing);
     }},
    {"default_id", "ID", "The row for --on-missing default",
     SetId<&Query::default_id>},
    {"padding_id", "ID", "Left out of bags", SetId<&Query::padding_id>},
    {"empty_bag_id", "ID", "The row for an empty bag",
     SetId<&Query::empty_bag_id>},
    {"dtype", "TYPE", "The result's type",
     [](Text text, QuerySpec& spec) {
       return SetFloating(text, spec.fixed.dtype.emplace());
     }},
});

}  // namespace

std::vector<std::string> Workload::Tables() const {
  std::vector<std::string> names;
  for (const QuerySpec& spec : queries) {
    if (std::ranges::find(names, spec.fixed.table) == names.end()) {
      names.push_back(spec.fixed.table);
    }
  }
  return names;
}

std::span<const Field> Fields() { return kFields; }

absl::Status SetField(Text name, Text value, QuerySpec& spec) {
  std::string names;
  for (const Field& field : kFields) {
    if (field.name == name) return Annotate(field.set(value, spec), name);
    names += fmt::format("{}{}", names.empty() ? "" : ", ", field.name);
  }
  return InvalidArgument("{} is not a setting; they are {}", Quote(name),
                         names);
}

absl::Status Complete(QuerySpec& spec) {
  Combiner& combiner = spec.fixed.combiner;
  if (spec.bag && combiner == Combiner::kNone) combiner = Combiner::kSum;
  const bool pooled = combiner != Combiner::kNone;
  if (pooled && !spec.bag && spec.replay.empty()) {
    return InvalidArgument("a combiner needs bags; set bag to their size");
  }
  if (spec.weighted && !pooled) {
    return InvalidArgument("weighted needs bags; set bag to their size");
  }
  if (std::optional<TopK>& top = spec.fixed.top_k) {
    if (pooled || !spec.replay.empty() || spec.missing > 0 || spec.skew.meta ||
        spec.skew.zipf > 0) {
      return InvalidArgument(
          "top sends no ids; leave out the settings that say how to draw them");
    }
    top->vectors = spec.batch.value_or(1);
    return CheckRankingLimits(top->k, top->vectors);
  }
  if (spec.scored && pooled) {
    return InvalidArgument("score takes rows one by one; leave out the bags");
  }
  if (spec.skew.meta && spec.skew.zipf > 0) {
    return InvalidArgument("skew and zipf are two ways to draw ids; give one");
  }
  if (!spec.replay.empty() &&
      (spec.skew.meta || spec.skew.zipf > 0 || spec.missing > 0)) {
    return InvalidArgument(
        "replay takes its ids from the log; leave out skew, zipf and missing");
  }
  return absl::OkStatus();
}

}  // namespace rowcall::loadtest

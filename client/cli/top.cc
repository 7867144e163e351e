// rowcall top: a table's best rows for each of some vectors.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cli/client_flags.h"
#include "client/cli/commands.h"
#include "client/cli/grid.h"
#include "client/cli/lists.h"
#include "client/cli/query_flags.h"
#include "client/cli/reply_text.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "flags/json_ids.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

// Builds the query from its flags, and owns the lists that it points to.
class TopFlags {
 public:
  explicit TopFlags(flags::CommandLine& line) : line_(line) {
    line.Group("Ranking");
    line.Add("TABLE", flags::Text(&query_.table), "The table to rank");
    line.Add("--score-against", "LIST", Floats(&vectors_, &shape_),
             "A vector such as 0.5,1,2, or JSON [[...], ...] for several, or "
             "@FILE, or @- for stdin")
        .Required();
    line.Add("-k", "N", flags::Integer(&top_.k),
             "How many rows for each vector");
    AddMetricFlag(line, &query_.metric);
    line.Add("--among", "IDS", Ids(&among_.list), "Rank only these");
    line.Add("--on-missing", "WHAT",
             flags::Choice(&query_.on_missing, {{"error", OnMissing::kError},
                                                {"skip", OnMissing::kSkip}}),
             "For one of those that the table lacks: error or skip");
    line.Add("--exclude", "IDS", Ids(&excluded_.list),
             "Pass over these; JSON [[...], ...] has a list for each vector");
    line.Add("--lengths", "LIST", Integers(&lengths_),
             "How many ids of a flat --exclude belong to each vector");
  }

  // The query borrows from this object.
  absl::StatusOr<Query> Build() {
    if (shape_.size() > 2 || among_.list.shape.size() > 1 ||
        excluded_.list.shape.size() > (lengths_ ? 1 : 2)) {
      return flags::UsageError(
          "--score-against and --exclude take a list or a list of lists, and "
          "--among a flat list");
    }
    query_.score_against = *vectors_;
    top_.vectors = shape_.size() == 2 ? shape_[0] : 1;
    top_.among = line_.Has("--among");
    among_.View(query_.ids, query_.keys);
    excluded_.View(top_.excluded_ids, top_.excluded_keys);
    if (const Dims& shape = excluded_.list.shape; shape.size() == 2) {
      lengths_.emplace(shape[0], shape[1]);
    }
    if (lengths_) top_.excluded_lengths = *lengths_;
    query_.top_k = top_;
    return query_;
  }

 private:
  flags::CommandLine& line_;
  Query query_;
  TopK top_{.k = 10};
  std::optional<std::vector<float>> vectors_;
  Dims shape_;
  TypedIds among_;
  TypedIds excluded_;
  std::optional<std::vector<int64_t>> lengths_;
};

void PrintBest(const Reply& reply) {
  const Result& result = reply.results.front();
  flags::Print(fmt::format("version {}\n", reply.version));
  int64_t next = 0;
  for (size_t vector = 0; vector < result.lengths.size(); ++vector) {
    if (result.lengths.size() > 1)
      flags::Print(fmt::format("vector {}\n", vector));
    Grid grid = {{"ID", "SCORE"}};
    for (const int64_t end = next + result.lengths[vector]; next < end;
         ++next) {
      grid.push_back({result.keys.empty() ? std::to_string(result.ids[next])
                                          : Quote(result.keys[next]),
                      FormatValue(result.values, next, false)});
    }
    flags::Print(FormatGrid(grid, "  "));
  }
  flags::Print(FormatMarks(reply, false));
}

void PrintBestAsJson(const Reply& reply) {
  const Result& result = reply.results.front();
  flags::Print(fmt::format(R"({{"version": {}, "best": [)", reply.version));
  int64_t next = 0;
  for (size_t vector = 0; vector < result.lengths.size(); ++vector) {
    std::string text = vector == 0 ? "[" : ", [";
    for (int64_t i = 0; i < result.lengths[vector]; ++i, ++next) {
      auto row = flags::IdAsJson(result.keys.empty() ? Id(result.ids[next])
                                                     : Id(result.keys[next]));
      row["score"] =
          nlohmann::ordered_json::parse(FormatValue(result.values, next, true));
      text += (i == 0 ? "" : ", ") + row.dump(-1, ' ', /*ensure_ascii=*/true);
    }
    flags::Print(text + "]");
  }
  flags::Print("]" + FormatMarks(reply, true) + "}\n");
}

}  // namespace

absl::Status RunTop(flags::CommandLine& line) {
  bool json = false;
  line.Add("--json", &json, "Print the reply as JSON");
  Request request;
  AddRequestFlags(line, &request);
  TopFlags top_flags(line);
  ClientFlags client_flags(line);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(request.queries.emplace_back(), top_flags.Build());
  ASSIGN_OR_RETURN(const Reply reply, client_flags.Lookup(request));
  json ? PrintBestAsJson(reply) : PrintBest(reply);
  return absl::OkStatus();
}

}  // namespace rowcall::cli

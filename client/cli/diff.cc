// rowcall diff: what changed between two versions.

#include "core/repository/diff.h"

#include <algorithm>
#include <cmath>

#include "client/cli/commands.h"
#include "client/cli/grid.h"
#include "client/cli/repository_flags.h"
#include "client/cli/table_json.h"
#include "core/base/text.h"
#include "core/repository/publish.h"
#include "flags/json_ids.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Bar {
  double from = 0;
  double below = 0;
  int64_t rows = 0;
};

// A few bars of one width on a logarithmic scale.
std::vector<Bar> Histogram(const Movement& moves) {
  constexpr int kMostBars = 8;
  if (moves.by_exponent.empty()) return {};
  const int lowest = moves.by_exponent.begin()->first;
  const int span = moves.by_exponent.rbegin()->first - lowest;
  const int width = span / kMostBars + 1;
  std::vector<Bar> bars;
  for (int at = lowest; at <= lowest + span; at += width) {
    bars.push_back({std::ldexp(1, at), std::ldexp(1, at + width)});
  }
  int64_t unmoved = moves.rows;  // Such as those that only gained a -0.
  for (const auto& [exponent, rows] : moves.by_exponent) {
    bars[(exponent - lowest) / width].rows += rows;
    unmoved -= rows;
  }
  if (unmoved > 0) bars.insert(bars.begin(), {0, bars[0].from, unmoved});
  return bars;
}

double MeanOf(double total, const Movement& moves) {
  return total / static_cast<double>(std::max<int64_t>(moves.rows, 1));
}

std::string DescribeType(const TableInfo& table) {
  return fmt::format(
      "{} {}, {} keys", Name(StoredType::Of(table)),
      FormatShape(table.row_shape),
      table.key_type == KeyType::kDense ? "no" : KeyTypeName(table.key_type));
}

std::string FormatMovement(const Movement& moves) {
  constexpr int64_t kLongestBar = 40;
  std::string text;
  if (moves.rows > 0) {
    text += fmt::format(
        "  moved by {:.3g} on average and {:.3g} at most, from a mean norm of "
        "{:.3g}\n",
        MeanOf(moves.total, moves), moves.largest,
        MeanOf(moves.total_old_norm, moves));
  }
  const std::vector<Bar> bars = Histogram(moves);
  int64_t most = moves.not_finite;
  for (const Bar& bar : bars) most = std::max(most, bar.rows);
  Grid grid;
  const auto add = [&](std::string label, int64_t rows) {
    grid.push_back({std::move(label), std::to_string(rows),
                    std::string((rows * kLongestBar + most - 1) / most, '#')});
  };
  for (const Bar& bar : bars) {
    add(fmt::format("{:.3g} to {:.3g}", bar.from, bar.below), bar.rows);
  }
  if (moves.not_finite > 0) add("not finite", moves.not_finite);
  text += FormatGrid(grid, "    ");
  if (moves.farthest.empty()) return text;

  grid.clear();
  for (const auto& [id, distance] : moves.farthest) {
    grid.push_back({fmt::format("{:.3g}", distance), ShowId(id)});
  }
  return text + "  moved most:\n" + FormatGrid(grid, "    ");
}

std::string FormatDiff(const TableDiff& diff) {
  std::string text = diff.name + ": ";
  if (!diff.old_table || !diff.new_table) {
    return text + fmt::format("table {}, with {} rows\n",
                              diff.new_table ? "added" : "removed",
                              diff.added + diff.removed);
  }
  text += fmt::format("{} added, {} removed, {} changed, {} unchanged\n",
                      diff.added, diff.removed, diff.changed, diff.unchanged);
  const std::string before = DescribeType(*diff.old_table);
  if (const std::string after = DescribeType(*diff.new_table);
      after != before) {
    text += fmt::format("  was {}; is {}\n", before, after);
  }
  if (diff.lowest_added) {
    text += "  lowest added: " + ShowId(*diff.lowest_added) + "\n";
  }
  if (diff.lowest_removed) {
    text += "  lowest removed: " + ShowId(*diff.lowest_removed) + "\n";
  }
  return text + FormatMovement(diff.movement);
}

Json DiffAsJson(const TableDiff& diff) {
  const auto table = [](const std::optional<TableInfo>& info) {
    return info ? TableAsJson(*info) : Json();
  };
  const auto id = [](const std::optional<Id>& lowest) {
    return lowest ? flags::IdAsJson(*lowest) : Json();
  };
  const Movement& moves = diff.movement;
  Json bars = Json::array();
  for (const Bar& bar : Histogram(moves)) {
    bars.push_back(
        {{"from", bar.from}, {"below", bar.below}, {"rows", bar.rows}});
  }
  Json farthest = Json::array();
  for (const Movement::Row& row : moves.farthest) {
    farthest.emplace_back(flags::IdAsJson(row.id))["distance"] = row.distance;
  }
  return {{"name", diff.name},
          {"added", diff.added},
          {"removed", diff.removed},
          {"changed", diff.changed},
          {"unchanged", diff.unchanged},
          {"old", table(diff.old_table)},
          {"new", table(diff.new_table)},
          {"lowest_added", id(diff.lowest_added)},
          {"lowest_removed", id(diff.lowest_removed)},
          {"distance",
           {{"mean", MeanOf(moves.total, moves)},
            {"max", moves.largest},
            {"not_finite", moves.not_finite},
            {"histogram", bars}}},
          {"moved_most", farthest}};
}

}  // namespace

absl::Status RunDiff(flags::CommandLine& line) {
  RepositoryFlags repository;
  uint64_t old_number = 0;
  uint64_t new_number = 0;
  AddRepositoryFlags(line, &repository);
  line.Add("OLD", flags::Integer(&old_number, 1), "A version");
  line.Add("NEW", flags::Integer(&new_number, 1), "Another version");
  RETURN_IF_ERROR(line.Parse());

  const ModelPath& path = repository.path;
  ASSIGN_OR_RETURN(const auto before, StoredVersion::Open(path, old_number));
  ASSIGN_OR_RETURN(const auto after, StoredVersion::Open(path, new_number));
  ASSIGN_OR_RETURN(const std::vector<TableDiff> diffs, Diff(before, after));
  if (!repository.json) {
    flags::Print(fmt::format("model {}, from version {} to {}\n", path.model,
                             old_number, new_number));
    for (const TableDiff& diff : diffs) flags::Print("\n" + FormatDiff(diff));
    return absl::OkStatus();
  }
  Json tables = Json::array();
  for (const TableDiff& diff : diffs) tables.push_back(DiffAsJson(diff));
  flags::Print(flags::JsonLine({{"model", path.model},
                                {"old", old_number},
                                {"new", new_number},
                                {"tables", tables}}));
  return absl::OkStatus();
}

}  // namespace rowcall::cli

#include "core/formats/text/key_choice.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/csv_columns.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

class KeyChooser {
 public:
  KeyChooser(const CsvSample& sample, const std::vector<KeyFileColumn>& columns,
             const ReadOptions& options)
      : sample_(sample), columns_(columns), options_(options) {}

  absl::StatusOr<size_t> FindKeys() {
    std::vector<size_t> all(columns_.size());
    std::iota(all.begin(), all.end(), 0);
    const std::vector<size_t> named = BestNamed(all);
    const size_t first = named[0];
    if (options_.deleting) {
      if (Role(first) >= KeyName::kNoun && named.size() == 1) return first;
      return InvalidArgument(
          "line {} has {} cells; put one key on each line, or choose their "
          "column as FILE:NAME or, if there is no header, as FILE:NUMBER",
          sample_.first_line, columns_.size());
    }
    if (!Counts(first, 0) && !IsNamedNumbering(first)) return first;

    // That column may be there only to number the rows.
    std::erase_if(all, [&](size_t i) {
      return !CouldBeKeys(i) || Counts(i, 0) || IsNamedNumbering(i);
    });
    if (all.empty()) return first;
    const std::vector<size_t> others = BestNamed(all);
    const bool map = MapsTo(first, others[0]);
    if (!map && columns_[first].range.ascending()) return first;
    if (!map || others.size() > 1) {
      return InvalidArgument(
          "{} could be the keys, or row numbers for keys in {}; write FILE:{} "
          "for keys, or FILE:{}@{} for row numbers",
          Describe(first), DescribeColumns(sample_, others), Choice(first),
          Choice(others[0]), Choice(first));
    }
    numbering_ = first;
    if (!NamesRowNumbers(Name(first))) {
      spdlog::warn(
          "{}: {} only numbers the rows, so the keys come from {}; write "
          "FILE:{} if the numbers are the keys",
          Quote(options_.path), Describe(first), Describe(others[0]),
          Choice(first));
    }
    return others[0];
  }

  absl::StatusOr<std::optional<size_t>> FindRows(size_t keys) const {
    std::vector<size_t> sure;
    std::vector<size_t> doubtful;
    for (size_t i = 0; i < columns_.size(); ++i) {
      const KeyFileColumn& column = columns_[i];
      if (i == keys) continue;
      // A bare number beside a key.
      const bool paired = sample_.has_header
                              ? IsCalled(i, "id") || Name(i) == "0"
                              : columns_.size() == 2;
      if (i == numbering_ || IsNamedNumbering(i) ||
          (paired && Counts(i, 0) && !Counts(keys, 0))) {
        sure.push_back(i);
      } else if (!column.range.ascending() &&
                 CouldNumberRows(i, keys, paired)) {
        doubtful.push_back(i);
      }
    }
    const auto shuffled = std::ranges::find_if(
        sure, [&](size_t i) { return !columns_[i].range.ascending(); });
    if (sure.size() > 1 && shuffled != sure.end()) {
      doubtful = {*shuffled};
    } else if (shuffled != sure.end() || (!sure.empty() && doubtful.empty())) {
      return sure[0];
    }
    if (doubtful.empty()) return std::nullopt;
    const size_t i = doubtful[0];
    const std::string in_order = fmt::format(
        "FILE:{}@none if the lines are in the order of the rows", Choice(keys));
    if (!Counts(i, 0) && !Counts(i, 1)) {
      return InvalidArgument(
          "{} looks like row numbers, but does not have each of 0 to {} once; "
          "correct it, or write {}",
          Describe(i), columns_[i].range.size() - 1, in_order);
    }
    return InvalidArgument(
        "{} could be row numbers, and the lines are not in that order; write "
        "FILE:{}@{} to follow it, or {}",
        Describe(i), Choice(keys), Choice(i), in_order);
  }

  // For a choice of row numbers that the user left to FindRows().
  void WarnOfOrder(const KeyChoice& choice) const {
    const std::string in_order =
        fmt::format("FILE:{}@none", Choice(choice.keys));
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (i == choice.keys || columns_[i].range.ascending()) continue;
      const std::string follow =
          fmt::format("FILE:{}@{}", Choice(choice.keys), Choice(i));
      // reset_index() after a sort leaves such a column, and it means nothing.
      if (i == choice.rows) {
        spdlog::warn(
            "{}: the keys go to the rows that {} gives, not to those of their "
            "lines; write {} to confirm that, or {}",
            Quote(options_.path), Describe(i), follow, in_order);
      } else if (!choice.rows && NearlyCounts(i)) {
        spdlog::warn(
            "{}: {} could be row numbers, but the keys are taken in the order "
            "of the lines; write {} to confirm that, or {}",
            Quote(options_.path), Describe(i), in_order, follow);
      }
    }
  }

  void WarnOfUnread(const KeyChoice& choice) const {
    std::vector<size_t> unread;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (i != choice.keys && i != choice.rows && !NumbersLines(i) &&
          (CouldBeKeys(i) || Role(i) == KeyName::kId ||
           (!sample_.has_header && columns_[i].range.whole()))) {
        unread.push_back(i);
      }
    }
    if (unread.empty()) return;
    spdlog::warn(
        "{}: ignoring {}, which could be ids; choose the keys as FILE:COLUMN",
        Quote(options_.path), DescribeColumns(sample_, unread));
  }

 private:
  const std::string& Name(size_t i) const { return sample_.columns[i].name; }
  KeyName Role(size_t i) const { return sample_.columns[i].role; }
  std::string Describe(size_t i) const { return DescribeColumn(sample_, i); }

  bool IsCalled(size_t i, const char* name) const {
    return absl::EqualsIgnoreCase(Name(i), name);
  }

  // What to type for it after "FILE:".
  std::string Choice(size_t i) const {
    if (Name(i).empty() || ParseIntegerKey(Name(i)) > 0) {
      return std::to_string(i + 1);
    }
    return IsName(Name(i)) ? Name(i) : Quote(Name(i));
  }

  bool Counts(size_t i, int64_t first) const {
    return columns_[i].distinct && columns_[i].range.CountsFrom(first);
  }

  bool NumbersLines(size_t i) const {
    return Counts(i, 0) && columns_[i].range.ascending();
  }

  // As a map with a few gaps or repeats does.
  bool NearlyCounts(size_t i) const {
    const NumberRange& range = columns_[i].range;
    return range.whole() && columns_[i].mostly_numbers &&
           (range.lowest() == 0 || range.lowest() == 1) &&
           range.highest() <= range.size() + 1 &&
           range.highest() >= std::max<int64_t>(range.size() - 2, 2);
  }

  bool IsNamedNumbering(size_t i) const {
    return NamesRowNumbers(Name(i)) && (Counts(i, 0) || Counts(i, 1));
  }

  bool CouldBeKeys(size_t i) const {
    return columns_[i].distinct && !columns_[i].fractions;
  }

  // For a column that is not in ascending order, nor surely row numbers.
  bool CouldNumberRows(size_t i, size_t keys, bool paired) const {
    const KeyFileColumn& column = columns_[i];
    if (!column.range.whole()) {
      // A map with a cell that is empty or spoiled.
      return column.mostly_numbers && !column.fractions &&
             (paired || NamesRowNumbers(Name(i)));
    }
    if (Counts(i, 0)) return true;
    if (Counts(i, 1)) {
      bool alone = true;
      for (size_t j = 0; j < columns_.size(); ++j) {
        alone &= j == i || j == keys || NumbersLines(j);
      }
      return paired || !sample_.has_header || Role(i) == KeyName::kIndex ||
             (alone && !HasWord(Name(i), {"rank", "popularity", "count", "freq",
                                          "frequency", "label", "class"}));
    }
    // A map with a gap or a repeat. Counts of words do not include 0.
    return IsCalled(i, "index") || IsCalled(i, "idx") || IsCalled(i, "row") ||
           (NamesRowNumbers(Name(i)) && (column.distinct || NearlyCounts(i))) ||
           (paired && column.range.lowest() == 0 &&
            (column.distinct || NearlyCounts(i)));
  }

  // Whether the header says that column `numbers` is not the keys, but numbers
  // those in column `other`. "item_id" beside "title" is the keys.
  bool MapsTo(size_t numbers, size_t other) const {
    if (NamesRowNumbers(Name(numbers)) || !sample_.has_header) return true;
    // Integers under a name such as "popularity".
    if (columns_[other].range.whole() && Role(other) < KeyName::kNoun) {
      return false;
    }
    if (Role(numbers) < KeyName::kNoun ||
        (Role(other) == KeyName::kId &&
         HasWord(Name(other),
                 {"raw", "org", "orig", "original", "external"}))) {
      return true;
    }
    if (IsCalled(numbers, "id")) {
      return Role(other) >= KeyName::kNoun ||
             (columns_.size() == 2 && !columns_[other].spaces &&
              !HasWord(Name(other), {"title"}));
    }
    // "token_id" beside "token".
    return !Name(other).empty() &&
           absl::StartsWithIgnoreCase(Name(numbers), Name(other));
  }

  // Those of `some` whose names are most like that of keys.
  std::vector<size_t> BestNamed(std::vector<size_t> some) const {
    const auto rank = [this](size_t i) {
      return Role(i) == KeyName::kIndex ? -1 : static_cast<int>(Role(i));
    };
    const int best = rank(std::ranges::max(some, {}, rank));
    std::erase_if(some, [&](size_t i) { return rank(i) != best; });
    return some;
  }

  const CsvSample& sample_;
  const std::vector<KeyFileColumn>& columns_;
  const ReadOptions& options_;
  std::optional<size_t> numbering_;  // The column that FindKeys() passed over.
};

}  // namespace

absl::StatusOr<KeyChoice> ChooseKeyColumns(
    const CsvSample& sample, const std::vector<KeyFileColumn>& columns,
    const NamedKeyColumns& named, const ReadOptions& options) {
  KeyChooser chooser(sample, columns, options);
  KeyChoice choice;
  ASSIGN_OR_RETURN(choice.keys, named.keys.empty()
                                    ? chooser.FindKeys()
                                    : FindKeyColumn(sample, named.keys));
  if (options.deleting || named.rows == "none") return choice;
  if (named.rows.empty()) {
    ASSIGN_OR_RETURN(choice.rows, chooser.FindRows(choice.keys));
    chooser.WarnOfOrder(choice);
  } else {
    ASSIGN_OR_RETURN(choice.rows, FindKeyColumn(sample, named.rows));
  }
  if (named.keys.empty()) chooser.WarnOfUnread(choice);
  return choice;
}

}  // namespace rowcall

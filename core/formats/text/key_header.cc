#include "core/formats/text/key_header.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {

absl::StatusOr<bool> IsLoneHeader(const FirstKeys& start,
                                  std::optional<int64_t> rows,
                                  const ReadOptions& options) {
  const auto [first, second, line, below] = start;
  if (options.tensor == "1") return false;
  if (!options.tensor.empty()) {
    if (first == options.tensor) return true;
    return NotFound("it has one column, and line {} is {}, not the header {}",
                    line, Quote(first), Quote(options.tensor));
  }
  if (!NamesKeys(first)) return false;
  if (options.text.key_type == KeyType::kInteger) return true;
  if (options.deleting) {
    return InvalidArgument(
        "line {0}: {1} could be a header or a key; write FILE:{1} for a header "
        "or FILE:1 for a key",
        line, Quote(first));
  }
  const bool id = ClassifyName(first) == KeyName::kId;
  if (below == rows) return id;
  if (below + 1 != rows || (id && ClassifyName(second) == KeyName::kId)) {
    return false;
  }
  // The count fits only if it is a key. "id", "MADRID" or "Boise,ID" may well
  // start a vocabulary, but "item_id" does not.
  const bool compound = HasWord(first, {"id"}) && first.size() > 2 &&
                        first.find(',') == std::string_view::npos;
  if (compound || IsInteger(second) || HasExtension(options.path, ".csv")) {
    return InvalidArgument(
        "line {}: {} looks like a header, which leaves {} keys for {} rows; "
        "add a key for the row that has none, or write FILE:1 if it is a key",
        line, Quote(first), below, *rows);
  }
  spdlog::warn(
      "{}: line {}: {} could be a header, but is read as the key of row 0; "
      "write FILE:1 to confirm that",
      Quote(options.path), line, Quote(first));
  return false;
}

absl::Status CountError(int64_t keys, int64_t rows, std::string_view first) {
  return InvalidArgument(
      "it has {} keys for {} rows{}", keys, rows,
      keys == rows + 1 && !first.empty()
          ? fmt::format("; if line 1 is a header, name its column as FILE:{}",
                        Quote(first))
          : "");
}

}  // namespace rowcall

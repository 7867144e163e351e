#include "client/loadtest/id_log.h"

#include <algorithm>
#include <filesystem>
#include <istream>
#include <optional>
#include <streambuf>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/text_file.h"
#include "core/tensor/mapped_file.h"
#include "flags/table_flags.h"
#include "nlohmann/json.hpp"

namespace rowcall::loadtest {
namespace {

using Json = nlohmann::json;
using Text = std::string_view;

constexpr Text kAroundIds = " \t,;|[](){}\"'";

// pandas writes a column of integers that has a gap as "12.0". It has rounded
// the long ones by then.
std::optional<int64_t> ParseId(Text text) {
  if (text.ends_with(".0") && text.size() <= 17) text.remove_suffix(2);
  return ParseIntegerKey(text);
}

// "1,234" or "12 345 678": one number to a spreadsheet, and a list to others.
bool LooksGrouped(Text cell) {
  const std::vector<Text> groups = SplitText(cell, ", '");
  return groups.size() > 1 && groups[0].size() <= 3 &&
         cell.size() == groups[0].size() + 4 * (groups.size() - 1) &&
         std::all_of(groups.begin() + 1, groups.end(),
                     [](Text group) { return group.size() == 3; });
}

absl::Status Ambiguous(Text grouped) {
  return InvalidArgument(
      "{} may be one id or several; write ids without thousands separators, "
      "and lists in brackets",
      Quote(grouped));
}

// A spreadsheet quotes a number that has commas in it.
absl::Status CheckQuotedCells(Text line) {
  for (size_t open = line.find('"'); open != Text::npos;) {
    const size_t close = line.find('"', open + 1);
    if (close == Text::npos) break;
    const Text cell = line.substr(open + 1, close - open - 1);
    if (LooksGrouped(cell) && Trim(line).size() > cell.size() + 2) {
      return Ambiguous(cell);
    }
    open = line.find('"', close + 1);
  }
  return absl::OkStatus();
}

bool SameName(Text cell, const std::string& name) {
  return absl::EqualsIgnoreCase(std::string(Trim(cell)), name);
}

absl::Status AtLine(int64_t line, const absl::Status& status) {
  return status.ok() ? status : Annotate(status, fmt::format("line {}", line));
}

// Lets the JSON parser read one value from the start of a text, in place, and
// keeps it from reading more than `longest` bytes.
class JsonWindow : private std::streambuf {
 public:
  JsonWindow(Text text, size_t longest) : cut_(text.size() > longest) {
    char* start = const_cast<char*>(text.data());
    setg(start, start, start + std::min(text.size(), longest));
  }

  std::istream& stream() { return stream_; }
  size_t taken() const { return gptr() - eback(); }
  bool overrun() const { return cut_ && gptr() == egptr(); }

 private:
  const bool cut_;
  std::istream stream_{this};
};

absl::Status Swollen(std::string_view finding) {
  return ResourceExhausted(
      "{}, which is too much for a compressed file of its size; unpack it, or "
      "replay a part of it",
      finding);
}

// The log is held in memory, so its limits grow with the size of its file. Only
// a compressed file can reach them.
class LogReader {
 public:
  LogReader(KeyType key_type, std::string column, size_t file_bytes)
      : strings_(key_type == KeyType::kString),
        column_(std::move(column)),
        longest_record_(std::max(size_t{4} << 20, 8 * file_bytes)),
        most_bytes_(32 * longest_record_) {}

  absl::StatusOr<IdLog> Read(const std::string& path) {
    const std::string extension = std::filesystem::path(path).extension();
    if (extension == ".npy" || extension == ".npz" ||
        extension == ".safetensors") {
      RETURN_IF_ERROR(ReadArray(column_.empty() ? path : path + ':' + column_));
    } else {
      ASSIGN_OR_RETURN(const Tensor text, ReadTextFile(path));
      const absl::Status status = ReadAnyText(Lines(text));
      RETURN_IF_ERROR(CheckUnchanged(text));
      RETURN_IF_ERROR(status);
    }
    if (log_.size() == 0) return InvalidArgument("it has no ids");
    return std::move(log_);
  }

 private:
  absl::Status Add(Text id) {
    if (strings_) {
      log_.keys.emplace_back(id);
      key_bytes_ += sizeof(std::string) + id.size();
    } else if (const std::optional<int64_t> number = ParseId(id)) {
      log_.ids.push_back(*number);
    } else {
      return InvalidArgument("{} is not an integer id", Quote(id));
    }
    return CheckSize();
  }

  absl::Status CheckSize() const {
    const size_t numbers = log_.ids.size() + log_.lengths.size();
    if (key_bytes_ + numbers * sizeof(int64_t) <= most_bytes_)
      return absl::OkStatus();
    return Swollen("the ids take more than " + FormatBytes(most_bytes_));
  }

  absl::Status AddIntegers(Text list) {
    for (const Text id : SplitText(list, kAroundIds)) {
      RETURN_IF_ERROR(Add(id));
    }
    return absl::OkStatus();
  }

  absl::Status AddJson(const Json& value) {
    for (const Json& id : value) {  // A lone value is a list of itself.
      if (id.is_structured() || value.is_object()) {
        return InvalidArgument("expected an id or a flat list of ids");
      }
      RETURN_IF_ERROR(Add(id.is_string() ? id.get<std::string>() : id.dump()));
    }
    return absl::OkStatus();
  }

  absl::Status EndLine() {
    log_.lengths.push_back(log_.size() - std::exchange(ended_, log_.size()));
    return CheckSize();
  }

  absl::Status ReadArray(const std::string& location) {
    ASSIGN_OR_RETURN(const Keys keys, flags::ReadKeys(location));
    for (int64_t i = 0; i < keys.size(); ++i) {
      RETURN_IF_ERROR(keys.type == KeyType::kString
                          ? Add(keys.StringAt(i))
                          : Add(std::to_string(keys.IntegerAt(i))));
      RETURN_IF_ERROR(EndLine());
    }
    return CheckUnchanged(keys.numbers);
  }

  absl::Status ReadAnyText(const Lines& lines) {
    if (const absl::Status status = lines.CheckLengths(longest_record_);
        !status.ok()) {
      return Swollen(Message(status));
    }
    // A list as NumPy prints it is not JSON, nor is a key such as [CLS].
    const Text first = Trim(Lines(lines).NextFilled().value_or(""));
    JsonWindow whole(lines.rest(), longest_record_);
    const bool json = first.starts_with('{') || first == "[" ||
                      (first.starts_with('[') &&
                       (Json::accept(first) || Json::accept(whole.stream()) ||
                        whole.overrun()));
    if (json) return ReadJson(lines.rest());
    if (!column_.empty()) return ReadColumn(lines);
    return strings_ ? ReadKeyLists(lines) : ReadIdLists(lines);
  }

  // JSON Lines, or one list of what those lines would be.
  absl::Status ReadJson(Text text) {
    while (!(text = Trim(text)).empty()) {
      ASSIGN_OR_RETURN(const Json value, TakeJson(text));
      if (value.is_array() && !value.empty() && value[0].is_structured()) {
        for (const Json& record : value) RETURN_IF_ERROR(AddRecord(record));
      } else {
        RETURN_IF_ERROR(AddRecord(value));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Json> TakeJson(Text& text) const {
    const size_t record = log_.lengths.size() + 1;
    JsonWindow window(text, longest_record_);
    Json value;
    try {
      window.stream() >> value;
    } catch (const Json::exception& error) {
      if (window.overrun()) {
        return Swollen(fmt::format("record {} is longer than {}", record,
                                   FormatBytes(longest_record_)));
      }
      const Text what = error.what();
      return InvalidArgument("record {} is not JSON: {}", record,
                             Quote(what.substr(what.find(": ") + 2)));
    }
    text.remove_prefix(window.taken());
    return value;
  }

  absl::Status AddRecord(const Json& record) {
    absl::Status status;
    if (!record.is_object()) {
      status = AddJson(record);
    } else if (column_.empty()) {
      status = InvalidArgument("name the field with the ids, as FILE:FIELD");
    } else if (!record.contains(column_)) {
      status = InvalidArgument("it has no field {}", Quote(column_));
    } else {
      status = AddJson(record[column_]);
    }
    status.Update(EndLine());
    if (status.ok()) return status;
    return Annotate(status, fmt::format("record {}", log_.lengths.size()));
  }

  absl::Status ReadIdLists(Lines lines) {
    for (bool first = true; const auto line = lines.NextFilled();) {
      if (Trim(*line).starts_with('#')) continue;
      const std::vector<Text> words = SplitText(*line, kAroundIds);
      const auto has_digit_first = [](Text word) {
        return word.find_first_of("-0123456789") == 0;
      };
      if (std::exchange(first, false) && !words.empty() &&
          std::ranges::none_of(words, has_digit_first)) {
        if (SplitText(*line, ",;|\t").size() == 1) continue;  // A heading.
        return InvalidArgument(
            "it has the columns {}; name the one with the ids, as FILE:COLUMN",
            Quote(*line));
      }
      RETURN_IF_ERROR(AtLine(lines.number(), CheckQuotedCells(*line)));
      RETURN_IF_ERROR(AtLine(lines.number(), AddIntegers(*line)));
      RETURN_IF_ERROR(EndLine());
    }
    return absl::OkStatus();
  }

  absl::Status ReadKeyLists(const Lines& lines) {
    const bool tabs = lines.rest().find('\t') != Text::npos;
    // A line may be the whole log, so it may have any number of keys.
    for (Records records(lines, tabs ? '\t' : ',', SIZE_MAX); records.Next();) {
      for (const Text key : records.cells()) {
        if (!Trim(key).empty()) RETURN_IF_ERROR(Add(Trim(key)));
      }
      RETURN_IF_ERROR(EndLine());
    }
    return absl::OkStatus();
  }

  // The records, standing at the header: the first line to name the column.
  std::optional<Records> FindHeader(Lines lines) const {
    for (int tries = 0; tries < 20; ++tries, lines.NextFilled()) {
      for (const char delimiter : Text("\t,;| ")) {
        std::optional<Records> records(std::in_place, lines, delimiter);
        if (!records->Next()) return std::nullopt;
        if (ColumnsNamed(*records) > 0) return records;
      }
    }
    return std::nullopt;
  }

  int64_t ColumnsNamed(const Records& header) const {
    return std::ranges::count_if(
        header.cells(), [&](Text cell) { return SameName(cell, column_); });
  }

  absl::Status ReadColumn(const Lines& lines) {
    std::optional<Records> records = FindHeader(lines);
    if (!records) {
      return InvalidArgument("it has no column {}; its first line is {}",
                             Quote(column_),
                             Quote(Lines(lines).NextFilled().value_or("")));
    }
    RETURN_IF_ERROR(records->CheckWidth());
    if (ColumnsNamed(*records) > 1) {
      return InvalidArgument("it has two columns {}", Quote(column_));
    }
    const std::vector<Text>& cells = records->cells();
    const size_t width = cells.size();
    size_t column = 0;
    while (!SameName(cells[column], column_)) ++column;

    const auto blank = [](Text cell) { return Trim(cell).empty(); };
    std::string grouped;
    bool has_lists = false;
    while (records->Next()) {
      RETURN_IF_ERROR(records->CheckWidth());
      if (std::ranges::all_of(cells, blank) || cells[0].starts_with('#')) {
        continue;
      }
      if (cells.size() < width ||
          !std::all_of(cells.begin() + width, cells.end(), blank)) {
        return InvalidArgument("line {} has {} cells, but the header has {}",
                               records->line(), cells.size(), width);
      }
      const Text cell = Trim(cells[column]);
      if (SameName(cell, column_)) continue;  // Files were joined end to end.
      RETURN_IF_ERROR(AtLine(records->line(), AddCell(cell)));
      RETURN_IF_ERROR(EndLine());
      if (!strings_ && LooksGrouped(cell)) {
        grouped = cell;
      } else if (log_.lengths.back() > 1) {
        has_lists = true;
      }
    }
    return grouped.empty() || has_lists ? absl::OkStatus() : Ambiguous(grouped);
  }

  absl::Status AddCell(Text cell) {
    if (cell.size() > longest_record_) {
      return Swollen("a cell is longer than " + FormatBytes(longest_record_));
    }
    if (!strings_) return AddIntegers(cell);
    if (cell.starts_with('[') && Json::accept(cell)) {
      return AddJson(Json::parse(cell));
    }
    return cell.empty() ? absl::OkStatus() : Add(cell);
  }

  const bool strings_;
  const std::string column_;
  const size_t longest_record_;  // A line, or a JSON value.
  const size_t most_bytes_;      // Of `log_`.
  IdLog log_;
  size_t key_bytes_ = 0;
  int64_t ended_ = 0;  // The ids in the lines that have ended.
};

}  // namespace

absl::StatusOr<IdLog> ReadIdLog(const std::string& location, KeyType key_type) {
  std::error_code ignored;
  const size_t colon = std::filesystem::exists(location, ignored)
                           ? std::string::npos
                           : location.rfind(':');
  const std::string path = location.substr(0, colon);
  const std::string column =
      colon == std::string::npos ? "" : location.substr(colon + 1);
  std::error_code no_size;  // Reading the file will say why.
  const size_t size = std::filesystem::file_size(path, no_size);
  return Annotated(LogReader(key_type, column, no_size ? 0 : size).Read(path),
                   "id log " + Quote(path));
}

}  // namespace rowcall::loadtest

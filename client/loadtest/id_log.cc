#include "client/loadtest/id_log.h"

#include <algorithm>
#include <filesystem>
#include <istream>
#include <optional>
#include <streambuf>
#include <string_view>
#include <utility>

#include "client/loadtest/id_text.h"
#include "client/loadtest/log_column.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/engine/location.h"
#include "core/formats/foreign.h"
#include "core/formats/json_walk.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/text_file.h"
#include "core/tensor/mapped_file.h"
#include "flags/table_flags.h"
#include "nlohmann/json.hpp"

namespace rowcall::loadtest {
namespace {

using Json = nlohmann::json;
using Text = std::string_view;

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
      if (const auto format = FindForeignFormat(AsText(text), path);
          format && !IsJson(AsText(text), path)) {
        return InvalidArgument(
            "it is {}; save the ids as CSV, as JSON Lines or as .npy",
            format->name);
      }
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
    for (const Text id : SplitIds(list)) {
      RETURN_IF_ERROR(Add(id));
    }
    return absl::OkStatus();
  }

  absl::Status AddKeys(Text list) {
    ASSIGN_OR_RETURN(const std::vector<std::string> keys, SplitKeys(list));
    for (const std::string& key : keys) RETURN_IF_ERROR(Add(key));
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
    if (!strings_) return ReadIdLists(lines);
    return IsKeyList(first) ? ReadCells(lines) : ReadKeyLists(lines);
  }

  // Each line is what a column's cell would be.
  absl::Status ReadCells(Lines lines) {
    while (const auto line = lines.NextFilled()) {
      RETURN_IF_ERROR(AtLine(lines.number(), AddCell(Trim(*line))));
      RETURN_IF_ERROR(EndLine());
    }
    return absl::OkStatus();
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
      const std::vector<Text> words = SplitIds(*line);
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

  absl::Status ReadColumn(const Lines& lines) {
    ASSIGN_OR_RETURN(LogColumn found, FindLogColumn(lines, column_));
    auto& [records, column, width, has_header] = found;
    const std::vector<Text>& cells = records.cells();
    const std::string name(has_header ? Trim(cells[column]) : "");
    const auto blank = [](Text cell) { return Trim(cell).empty(); };
    std::string grouped;
    bool has_lists = false;
    while (records.Next()) {
      RETURN_IF_ERROR(records.CheckWidth());
      if (std::ranges::all_of(cells, blank) || cells[0].starts_with('#')) {
        continue;
      }
      if (cells.size() < width ||
          !std::all_of(cells.begin() + width, cells.end(), blank)) {
        return InvalidArgument("line {} has {} cells, but {} has {}",
                               records.line(), cells.size(),
                               has_header ? "the header" : "the first", width);
      }
      const Text cell = Trim(cells[column]);
      // Files were joined end to end.
      if (has_header && SameName(cell, name)) continue;
      RETURN_IF_ERROR(AtLine(records.line(), AddCell(cell)));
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
    if (IsKeyList(cell)) return AddKeys(cell);
    // Hive has that between the items of an array.
    for (const Text key : SplitText(cell, "\x02")) RETURN_IF_ERROR(Add(key));
    return absl::OkStatus();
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
  ASSIGN_OR_RETURN(const Location found,
                   Annotated(ParseKeysLocation(location), "id log"));
  const auto& [path, column] = found;
  std::error_code no_size;  // Reading the file will say why.
  const size_t size = std::filesystem::file_size(path, no_size);
  return Annotated(LogReader(key_type, column, no_size ? 0 : size).Read(path),
                   "id log " + Quote(path));
}

}  // namespace rowcall::loadtest

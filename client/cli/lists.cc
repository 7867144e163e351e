#include "client/cli/lists.h"

#include <array>
#include <cmath>
#include <fstream>
#include <optional>

#include "core/base/status.h"
#include "core/base/text.h"
#include "flags/values.h"
#include "nlohmann/json.hpp"

namespace rowcall::cli {
namespace {

// Flattens nested arrays as they are parsed, keeping each number's digits.
class JsonListReader : public nlohmann::json::json_sax_t {
 public:
  absl::StatusOr<List> Read(std::string_view text) && {
    if (nlohmann::json::sax_parse(text, this)) return std::move(list_);
    return InvalidArgument("{} {}", Quote(text), problem_);
  }

  bool number_integer(int64_t value) override {
    return Add(std::to_string(value));
  }
  bool number_unsigned(uint64_t value) override {
    return Add(std::to_string(value));
  }
  bool number_float(double /*value*/, const std::string& text) override {
    if (list_.json_float.empty()) list_.json_float = text;
    list_.all_json_integers = false;
    return Add(text);
  }
  bool string(std::string& text) override {
    list_.all_json_integers = false;
    return Add(std::move(text));
  }

  bool start_array(size_t /*size*/) override {
    if (rank_ && open_.size() >= *rank_) return Fail(kRagged);
    if (!open_.empty()) ++open_.back();
    open_.push_back(0);
    if (list_.shape.size() < open_.size()) list_.shape.push_back(-1);
    return true;
  }
  bool end_array() override {
    if (!rank_) rank_ = open_.size();
    int64_t& size = list_.shape[open_.size() - 1];
    if (size >= 0 && size != open_.back()) return Fail(kRagged);
    size = open_.back();
    open_.pop_back();
    return true;
  }

  bool null() override { return Fail(kOtherType); }
  bool boolean(bool /*value*/) override { return Fail(kOtherType); }
  bool binary(binary_t& /*value*/) override { return Fail(kOtherType); }
  bool start_object(size_t /*size*/) override { return Fail(kOtherType); }
  bool key(std::string& /*text*/) override { return Fail(kOtherType); }
  bool end_object() override { return Fail(kOtherType); }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return Fail(fmt::format(
        R"(is not valid JSON at byte {}; strings need double quotes, as in )"
        R"('["cat","[CLS]"]')",
        position));
  }

 private:
  static constexpr const char* kRagged =
      "is ragged; for bags of different sizes, give a flat list and --lengths";
  static constexpr const char* kOtherType =
      "holds something other than numbers and strings";

  bool Add(std::string item) {
    if (!rank_) rank_ = open_.size();
    if (open_.size() != *rank_) return Fail(kRagged);
    if (!open_.empty()) ++open_.back();
    list_.items.push_back(std::move(item));
    return true;
  }

  bool Fail(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  List list_;
  std::vector<int64_t> open_;   // The items so far of each open array.
  std::optional<size_t> rank_;  // Known from the first item or closed array.
  std::string problem_;
};

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::ifstream file(path == "-" ? "/dev/stdin" : path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> block;
  while (file.read(block.data(), block.size()).gcount() > 0) {
    text.append(block.data(), file.gcount());
  }
  if (!file.eof()) return ErrnoError("cannot read " + Quote(path));
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

// Adds one line's items. It may end in a comma.
absl::Status AddLine(std::string_view line, List& list) {
  while (!line.empty()) {
    const std::string_view item = line.substr(0, line.find(','));
    if (item.empty()) {
      return InvalidArgument("item {} is empty", list.items.size());
    }
    // Spaces are part of a key, but not of a number.
    const std::string_view trimmed = Trim(item);
    list.items.emplace_back(ParseIntegerKey(trimmed) ? trimmed : item);
    list.all_json_integers = false;
    line.remove_prefix(std::min(item.size() + 1, line.size()));
  }
  return absl::OkStatus();
}

}  // namespace

void TypedIds::View(std::span<const int64_t>& ids,
                    std::span<const std::string_view>& keys) {
  // Anything else goes as text, which the table reads as its kind of key.
  if (list.all_json_integers) {
    for (const std::string& id : list.items)
      ids_.push_back(*ParseIntegerKey(id));
  } else {
    keys_.assign(list.items.begin(), list.items.end());
  }
  ids = ids_;
  keys = keys_;
}

flags::Value Integers(std::optional<std::vector<int64_t>>* target) {
  return {[=](std::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(const List list, ParseList(text, Items::kNumbers));
    ASSIGN_OR_RETURN(*target, ToIntegers(list));
    return absl::OkStatus();
  }};
}

flags::Value Floats(std::optional<std::vector<float>>* target, Dims* shape) {
  return {[=](std::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(const List list, ParseList(text, Items::kNumbers));
    ASSIGN_OR_RETURN(*target, ToFloats(list));
    *shape = list.shape;
    return absl::OkStatus();
  }};
}

flags::Value Ids(List* target) {
  return {[=](std::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(*target, ParseList(text, Items::kIds));
    if (target->json_float.empty()) return absl::OkStatus();
    return InvalidArgument(
        "{} is not an id; ids are strings, or integers from -2^63 to 2^64-1",
        target->json_float);
  }};
}

absl::StatusOr<List> ParseList(std::string_view text, Items items) {
  std::string content;
  const bool from_file = text.starts_with('@');
  if (from_file) {
    ASSIGN_OR_RETURN(content, ReadFile(std::string(text.substr(1))));
    text = content;
  }
  const std::string_view trimmed = Trim(text);
  if (trimmed.starts_with('[') || trimmed.starts_with('"')) {
    return JsonListReader().Read(trimmed);
  }

  List list;
  const bool lone = !from_file && !text.empty() &&
                    text.find_first_of(",\n") == std::string_view::npos;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (items == Items::kIds || !Trim(line).empty()) {
      RETURN_IF_ERROR(AddLine(line, list));
    }
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  if (!lone) list.shape = {static_cast<int64_t>(list.items.size())};
  return list;
}

absl::StatusOr<std::vector<int64_t>> ToIntegers(const List& list) {
  std::vector<int64_t> numbers;
  for (const std::string& item : list.items) {
    RETURN_IF_ERROR(flags::Integer(&numbers.emplace_back()).set(item));
  }
  return numbers;
}

absl::StatusOr<std::vector<float>> ToFloats(const List& list) {
  std::vector<float> numbers;
  for (const std::string& item : list.items) {
    ASSIGN_OR_RETURN(const double number, ParseDouble(item));
    numbers.push_back(static_cast<float>(number));
    if (std::isinf(numbers.back()) && !std::isinf(number)) {
      return InvalidArgument("{} is too large for float32", Quote(item));
    }
  }
  return numbers;
}

absl::StatusOr<double> ParseDouble(std::string_view text) {
  text = Trim(text);
  if (const auto number = ParseAs<double>(text)) return *number;
  return InvalidArgument("{} is not a number", Quote(text));
}

}  // namespace rowcall::cli

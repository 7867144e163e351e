#include "core/formats/json_walk.h"

#include <algorithm>
#include <istream>
#include <streambuf>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/read_progress.h"
#include "nlohmann/json.hpp"

namespace rowcall {
namespace {

// Feeds the parser, and passes on what it finds. The parser keeps all that it
// has read since the last string or number, so it is given only so much more.
class JsonWalker final : public nlohmann::json_sax<nlohmann::json>,
                         private std::streambuf {
 public:
  using Kind = JsonToken::Kind;
  using Visitor = absl::FunctionRef<absl::Status(const JsonToken&)>;

  JsonWalker(const Tensor& text, const ReadOptions& options, Visitor visit)
      : text_(AsText(text)),
        wanted_(options.tensor),
        visit_(visit),
        evictor_(text),
        progress_(options, "reading", text.size()),
        counted_(text_.data()) {
    Offer(const_cast<char*>(text_.data()));
  }

  absl::StatusOr<std::vector<std::string>> Walk() {
    std::istream stream(this);
    const bool parsed = nlohmann::json::sax_parse(stream, this);
    if (gptr() == egptr() && egptr() != text_.data() + text_.size()) {
      return InvalidArgument("line {}: a JSON value is longer than {}", line_,
                             FormatBytes(kLongestToken));
    }
    if (!parsed) return status_;
    // The parser takes a zero byte for the end.
    if (gptr() != egptr())
      return InvalidArgument("binary data follows its JSON");
    if (!found_) return NotFound("it has no member {}", Quote(wanted_));
    return other_lists_;
  }

  bool null() override { return Take(Kind::kOther, "null"); }
  bool boolean(bool value) override {
    return Take(Kind::kOther, value ? "true" : "false");
  }
  bool number_integer(int64_t value) override {
    return TakeText(Kind::kNumber, std::to_string(value));
  }
  bool number_unsigned(uint64_t value) override {
    return TakeText(Kind::kNumber, std::to_string(value));
  }
  bool number_float(double /*value*/, const std::string& text) override {
    return TakeText(Kind::kNumber, text);
  }
  bool string(std::string& text) override {
    return TakeText(Kind::kString, text);
  }
  bool binary(binary_t& /*value*/) override { return Take(Kind::kOther, ""); }
  bool key(std::string& name) override {
    if (!wanted_.empty() && inside_ < 0) {
      name_ = name;
      path_.resize(starts_.back());
      path_ += (path_.empty() ? "" : ".") + name.substr(0, wanted_.size() + 1);
    }
    return TakeText(Kind::kName, name);
  }
  bool start_object(size_t /*size*/) override { return Open(Kind::kObject); }
  bool start_array(size_t /*size*/) override { return Open(Kind::kList); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view what = error.what();
    status_ = InvalidArgument("it is not valid JSON: {}",
                              Quote(what.substr(what.find("] ") + 2)));
    return false;
  }

 private:
  static constexpr int64_t kLongestToken = int64_t{1} << 20;
  static constexpr size_t kDeepest = 64;
  static constexpr size_t kMostOtherLists = 8;

  void Offer(char* at) {
    const int64_t left = text_.data() + text_.size() - at;
    setg(at, at, at + std::min(left, kLongestToken));
  }

  bool TakeText(Kind kind, std::string_view text) {
    Offer(gptr());
    evictor_.Passed(gptr());
    progress_.Reached(gptr() - text_.data());
    return Take(kind, text);
  }

  bool Take(Kind kind, std::string_view text) {
    // The parser has read one character beyond a number.
    const char* last = std::max<const char*>(counted_, gptr() - 1);
    line_ += std::count(counted_, last, '\n');
    counted_ = last;

    const auto depth = static_cast<int>(starts_.size());
    if (!found_ && kind != Kind::kName && kind != Kind::kEnd &&
        path_ == wanted_) {
      found_ = true;
      inside_ = depth;
    }
    if (inside_ < 0) return true;
    status_ = visit_({kind, text, depth - inside_, line_});
    if (depth == inside_ && kind != Kind::kObject && kind != Kind::kList) {
      inside_ = -1;
    }
    return status_.ok();
  }

  bool Open(Kind kind) {
    if (starts_.size() == kDeepest) {
      status_ = InvalidArgument("its JSON is nested too deeply");
      return false;
    }
    const bool more = Take(kind, kind == Kind::kObject ? "{" : "[");
    if (kind == Kind::kList && inside_ < 0 && !name_.empty() &&
        path_.find('[') == std::string::npos &&
        other_lists_.size() < kMostOtherLists) {
      other_lists_.push_back(name_);
    }
    // No member of a list has a path that can be asked for.
    if (kind == Kind::kList) path_ += '[';
    starts_.push_back(path_.size());
    return more;
  }

  bool Close() {
    path_.resize(starts_.back());
    starts_.pop_back();
    const bool more = Take(Kind::kEnd, "");
    if (!starts_.empty()) path_.resize(starts_.back());
    return more;
  }

  const std::string_view text_;
  const std::string& wanted_;
  const Visitor visit_;
  Evictor evictor_;
  ReadProgress progress_;
  absl::Status status_;

  const char* counted_;  // `line_` is that of this place.
  int64_t line_ = 1;

  std::string path_;            // The names that lead to the next value.
  std::vector<size_t> starts_;  // Its length at each open object or list.
  std::string name_;            // The last of those names, in full.
  std::vector<std::string> other_lists_;
  bool found_ = false;
  int inside_ = -1;  // The depth of the wanted value, while within it.
};

std::string_view StartOf(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return Trim(text.substr(0, size_t{1} << 20));
}

bool IsNamedAsLines(std::string_view path) {
  return HasExtension(path, ".jsonl") || HasExtension(path, ".ndjson");
}

}  // namespace

bool IsJson(std::string_view text, std::string_view path) {
  text = StartOf(text);
  if (HasExtension(path, ".json") || IsNamedAsLines(path)) {
    return text.starts_with('{') || text.starts_with('[');
  }
  if (!text.starts_with('{')) return false;
  text = Trim(text.substr(1));
  const size_t end = text.find_first_of("\"\r\n", 1);
  return text.starts_with('"') && end != std::string_view::npos &&
         text[end] == '"' && Trim(text.substr(end + 1)).starts_with(':');
}

bool IsJsonLines(std::string_view text, std::string_view path) {
  if (!IsJson(text, path)) return false;
  text = StartOf(text);
  const std::string_view first = text.substr(0, text.find('\n'));
  return text.starts_with('{') &&
         (IsNamedAsLines(path) ||
          (Trim(first).ends_with('}') &&
           Trim(text.substr(first.size())).starts_with('{')));
}

absl::StatusOr<std::vector<std::string>> WalkJson(
    const Tensor& text, const ReadOptions& options,
    absl::FunctionRef<absl::Status(const JsonToken&)> visit) {
  return JsonWalker(text, options, visit).Walk();
}

}  // namespace rowcall

#include "flags/command_line.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "flags/program.h"

namespace rowcall::flags {
namespace {

std::string_view Unquoted(std::string_view text) {
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

CommandLine::CommandLine(std::string name, std::string summary,
                         std::vector<std::string> arguments)
    : name_(std::move(name)),
      summary_(std::move(summary)),
      arguments_(std::move(arguments)) {}

CommandLine::Flag& CommandLine::Add(std::string name, std::string placeholder,
                                    Value value, std::string help) {
  Flag& flag = flags_.emplace_back();
  flag.required_ = !name.starts_with('-');
  flag.name_ = std::move(name);
  flag.placeholder_ = std::move(placeholder);
  flag.help_ = std::move(help);
  flag.group_ = group_;
  flag.value_ = std::move(value);
  return flag;
}

CommandLine::Flag& CommandLine::Add(std::string name, Value value,
                                    std::string help) {
  return Add(std::move(name), "", std::move(value), std::move(help));
}

void CommandLine::Add(std::string name, bool* target, std::string help) {
  Add(std::move(name), "", Boolean(target), std::move(help));
}

void CommandLine::ReadConfigFile() {
  Add("--config", "FILE", Text(&config_file_),
      "Take more flags from lines of `name = value`");
}

absl::Status CommandLine::Parse() {
  RETURN_IF_ERROR(AsUsageError(TakeArguments()));
  if (read_environment_) TakeEnvironment();
  if (Has("--config")) {
    RETURN_IF_ERROR(
        AsUsageError(TakeConfigFile(Find("--config")->texts_.back())));
  }
  for (const Flag& flag : flags_) {
    if (flag.required_ && flag.texts_.empty()) {
      return UsageError("{} is required", flag.name_);
    }
    if (flag.texts_.size() > 1 && !flag.value_.repeatable) {
      return UsageError("{} is given more than once", flag.origin_);
    }
    for (const std::string& text : flag.texts_) {
      RETURN_IF_ERROR(
          AsUsageError(Annotate(flag.value_.set(text), flag.origin_)));
    }
  }
  return absl::OkStatus();
}

void CommandLine::TakeEnvironment() {
  for (Flag& flag : flags_) {
    if (!flag.texts_.empty() || !flag.name_.starts_with("--")) continue;
    std::string variable = "ROWCALL_" + flag.name_.substr(2);
    absl::AsciiStrToUpper(&variable);
    std::ranges::replace(variable, '-', '_');
    const char* text = std::getenv(variable.c_str());
    if (text == nullptr) continue;
    for (const auto piece :
         SplitText(text, flag.value_.repeatable ? ";\n" : "")) {
      flag.texts_.emplace_back(piece);
    }
    flag.origin_ = variable;
  }
}

// CLI11's own reader would outrank the environment, and cut values at commas
// and spaces.
absl::Status CommandLine::TakeConfigFile(const std::string& path) {
  std::ifstream file(path);
  std::map<std::string, std::vector<std::string>> texts;
  std::string all;
  for (std::string line; std::getline(file, line);) all += line + '\n';
  if (!file.eof()) return ErrnoError("--config " + Quote(path));

  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &all);
  std::istringstream lines(all);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    std::string_view text = line;
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    text = Trim(text);
    if (text.empty() || text.starts_with('#')) continue;

    const size_t equals = text.find('=');
    std::string name(Trim(text.substr(0, equals)));
    std::ranges::replace(name, '_', '-');
    if (!name.starts_with("--")) name.insert(0, "--");
    const Flag* flag = name == "--config" ? nullptr : Find(name);
    if (flag == nullptr && allow_unknown_) continue;
    if (flag == nullptr ||
        (equals == std::string_view::npos && !flag->placeholder_.empty())) {
      return InvalidArgument(
          "{}, line {}: {} is not `name = value` with the name of a flag",
          Quote(path), number, Quote(text));
    }
    texts[name].emplace_back(equals == std::string_view::npos
                                 ? "true"
                                 : Unquoted(Trim(text.substr(equals + 1))));
  }

  for (Flag& flag : flags_) {
    if (!flag.texts_.empty() || !texts.contains(flag.name_)) continue;
    flag.texts_ = texts[flag.name_];
    flag.origin_ = fmt::format("{} in {}", flag.name_.substr(2), Quote(path));
  }
  return absl::OkStatus();
}

const CommandLine::Flag* CommandLine::Find(std::string_view name) const {
  const auto found = std::ranges::find(flags_, name, &Flag::name_);
  return found == flags_.end() ? nullptr : &*found;
}

std::string CommandLine::AsTyped() const {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("%+,-./:=@_", c);
  };
  std::string text = name_;
  for (const std::string& argument : arguments_) {
    if (!argument.empty() && std::ranges::all_of(argument, is_plain)) {
      text += " " + argument;
    } else if (IsPrintable(argument) && !absl::StrContains(argument, '\'')) {
      text += " '" + argument + "'";
    } else {
      text += " $'" + absl::CEscape(argument) + "'";
    }
  }
  return text;
}

bool CommandLine::Has(std::string_view name) const {
  const Flag* flag = Find(name);
  return flag != nullptr && !flag->texts_.empty();
}

std::vector<std::string> CommandLine::ArgumentsWithout(
    const std::vector<std::string_view>& names) const {
  std::vector<std::string> kept;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const std::string_view argument = arguments_[i];
    const std::string_view name = argument.substr(0, argument.find('='));
    if (std::ranges::find(names, name) == names.end()) {
      kept.emplace_back(argument);
    } else if (name == argument && !Find(name)->placeholder_.empty()) {
      ++i;
    }
  }
  return kept;
}

}  // namespace rowcall::flags

// The only file that includes CLI11, which is slow to compile. CLI11 sorts the
// arguments by flag and writes --help; the values stay text.

#include <algorithm>
#include <cstdlib>

#include "CLI/CLI.hpp"
#include "core/base/text.h"
#include "flags/command_line.h"
#include "flags/program.h"

namespace rowcall::flags {
namespace {

// `text` in lines of about `width` characters.
std::string Wrap(std::string text, size_t width) {
  for (size_t start = 0; text.size() - start > width;) {
    const size_t space = text.rfind(' ', start + width);
    if (space == std::string::npos || space <= start) break;
    text[space] = '\n';
    start = space + 1;
  }
  return text;
}

[[noreturn]] void PrintAndExit(const std::string& text) {
  Print(text);
  std::exit(0);
}

}  // namespace

absl::Status CommandLine::TakeArguments() {
  CLI::App app(summary_, name_);
  app.allow_extras();
  app.get_formatter()->column_width(32);
  app.set_help_flag("-h,--help", "Show this help")->group("Options");
  if (Find("--version") == nullptr) {
    app.set_version_flag("--version", std::string(Release()))
        ->description("Show the release")
        ->group("Options");
  }

  std::vector<CLI::Option*> options;
  for (const Flag& flag : flags_) {
    std::string help = flag.help_;
    const bool positional = !flag.name_.starts_with('-');
    if (flag.required_ && !positional) {
      help += " (required)";
    } else if (!flag.value_.default_text.empty()) {
      help += " (default " + flag.value_.default_text + ")";
    }
    help = Wrap(std::move(help), 56);
    CLI::Option* option = nullptr;
    if (!positional && flag.placeholder_.empty()) {
      option = app.add_flag(flag.name_)->description(help);
    } else {
      option = app.add_option(flag.name_, CLI::callback_t(), help);
      option->option_text(positional ? " " : flag.placeholder_);
      option->required(positional && flag.required_);
    }
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    options.push_back(option->group(flag.group_));
  }

  // CLI11 wants them last first, and would give `--flag=` the next argument.
  std::vector<std::string> reversed;
  for (const std::string& argument : arguments_) {
    const std::string name = argument.substr(0, argument.size() - 1);
    const bool empty = argument.starts_with("--") && argument.ends_with('=') &&
                       Find(name) != nullptr;
    reversed.push_back(empty ? name : argument);
    if (empty) reversed.emplace_back();
  }
  std::ranges::reverse(reversed);

  absl::Status status;
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    // Newer releases of CLI11 would reflow a footer, and with it any table.
    PrintAndExit(app.help() + (footer_.empty() ? "" : footer_ + '\n'));
  } catch (const CLI::CallForVersion&) {
    PrintAndExit(fmt::format("{} {}\n", name_, Release()));
  } catch (const CLI::ArgumentMismatch&) {
    return InvalidArgument("{} needs a value", arguments_.back());
  } catch (const CLI::Error& error) {
    status = InvalidArgument("{}", error.what());
  }
  // A mistyped flag explains more than what it leaves missing.
  for (const std::string& extra : app.remaining()) {
    if (allow_unknown_ || extra == "--") continue;
    return InvalidArgument(
        "{} {}", extra.starts_with('-') ? "unknown flag" : "extra argument",
        Quote(extra));
  }

  for (size_t i = 0; i < flags_.size(); ++i) {
    flags_[i].texts_ = options[i]->results();
    flags_[i].origin_ = flags_[i].name_;
  }
  return status;
}

}  // namespace rowcall::flags

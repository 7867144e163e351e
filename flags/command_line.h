// The flags of one program or subcommand.
//
//   line.Add("--rows", "N", Integer(&rows, 0), "How many rows").Required();
//   line.Add("FILE", Text(&file), "Where to write them");
//   RETURN_IF_ERROR(line.Parse());

#ifndef ROWCALL_FLAGS_COMMAND_LINE_H_
#define ROWCALL_FLAGS_COMMAND_LINE_H_

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "flags/values.h"

namespace rowcall::flags {

// Gives every program the same --help, messages and sources of values: the
// arguments, then the environment, then a config file. Add the flags, and call
// Parse() once. Not thread-safe. What its values point to must outlive Parse().
class CommandLine {
 public:
  // What Add() returns, so that the caller can mark the flag.
  class Flag {
   public:
    // Flags are optional and positional arguments required, unless marked.
    void Required() { required_ = true; }
    void Optional() { required_ = false; }

   private:
    friend class CommandLine;

    std::string name_;
    std::string placeholder_;  // Empty for a switch or a positional argument.
    std::string help_;
    std::string group_;
    Value value_;
    bool required_ = false;

    // Its values, from the first source that has any.
    std::vector<std::string> texts_;
    std::string origin_;  // What a message calls that source.
  };

  // `name` is what the user typed to get here, such as "rowcall lookup".
  CommandLine(std::string name, std::string summary,
              std::vector<std::string> arguments);

  // A flag with a value: `--name PLACEHOLDER` or `--name=PLACEHOLDER`.
  Flag& Add(std::string name, std::string placeholder, Value value,
            std::string help);
  // The next positional argument, named in capitals.
  Flag& Add(std::string name, Value value, std::string help);
  // A switch: `--name`, or `--name=false`.
  void Add(std::string name, bool* target, std::string help);

  // The heading under which --help lists the flags added from now on.
  void Group(std::string heading) { group_ = std::move(heading); }
  // What --help ends with.
  void Footer(std::string text) { footer_ = std::move(text); }

  // Takes `--some-flag` from ROWCALL_SOME_FLAG if it was not typed. Semicolons
  // or line breaks separate the values of a repeatable flag.
  void ReadEnvironment() { read_environment_ = true; }
  // Adds `--config FILE`, whose `some-flag = value` lines give the flags that
  // were neither typed nor in the environment.
  void ReadConfigFile();
  // Lets unknown flags by, for another program to judge.
  void AllowUnknownFlags() { allow_unknown_ = true; }

  // Stores every value that was given, or returns a usage error. For --help,
  // and for --version unless that was added, prints and ends the process.
  absl::Status Parse();

  // After Parse(): whether any source gave that flag or argument.
  bool Has(std::string_view name) const;

  // What was typed, but for the named flags and their values.
  std::vector<std::string> ArgumentsWithout(
      const std::vector<std::string_view>& names) const;

  // All of it, quoted for a shell and safe to print.
  std::string AsTyped() const;

  const std::string& name() const { return name_; }

 private:
  absl::Status TakeArguments();  // In arguments.cc, which alone sees CLI11.
  void TakeEnvironment();
  absl::Status TakeConfigFile(const std::string& path);
  const Flag* Find(std::string_view name) const;

  std::string name_;
  std::string summary_;
  std::string footer_;
  std::vector<std::string> arguments_;
  std::deque<Flag> flags_;
  std::string group_ = "Options";
  std::string config_file_;
  bool read_environment_ = false;
  bool allow_unknown_ = false;
};

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_COMMAND_LINE_H_

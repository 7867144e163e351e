#include "flags/table_flags.h"

#include <array>
#include <set>

#include "core/base/text.h"
#include "core/engine/location.h"
#include "core/formats/folder.h"
#include "flags/program.h"
#include "flags/shared_flags.h"

namespace rowcall::flags {
namespace {

// What the flags say about one table. Its files are looked for only after every
// flag has been checked.
struct Given {
  std::string parts;
  std::optional<std::string> keys;
  TableSource source;
};

// A flag that is given as NAME=VALUE, at most once for each table.
struct PerTableFlag {
  const char* name;
  std::vector<std::string> TableFlags::* uses;
  std::string_view form;  // Of VALUE.
  const char* help;
  Value (*value)(Given&);
};

// --table comes first, since the others refer to its names.
constexpr std::array<PerTableFlag, 7> kPerTableFlags = {{
    {"--table", &TableFlags::tables, "FILE[:TENSOR]",
     "A table; repeatable. Commas separate the files of a table that was saved "
     "in parts",
     [](Given& given) { return Text(&given.parts); }},
    {"--keys", &TableFlags::keys, "FILE[:TENSOR]",
     "The table's keys, one for each row: an array, lines of text or an id map",
     [](Given& given) { return Text(&given.keys); }},
    {"--packed", &TableFlags::packed, "q8|q4",
     "The table holds rows that PyTorch has quantised",
     [](Given& given) {
       return Choice(&given.source.packed,
                     {{"q8", Quantization::kQ8}, {"q4", Quantization::kQ4}});
     }},
    {"--header-lines", &TableFlags::header_lines, "COUNT",
     "How many lines come before a text file's rows",
     [](Given& given) {
       return Integer(&given.source.text.header_lines.emplace(), 0);
     }},
    {"--delimiter", &TableFlags::delimiters, "comma|semicolon|tab|pipe|space",
     "What separates its cells: comma, semicolon, tab, pipe or space",
     [](Given& given) {
       return Choice(&given.source.text.delimiter, {{"comma", ','},
                                                    {"semicolon", ';'},
                                                    {"tab", '\t'},
                                                    {"pipe", '|'},
                                                    {"space", ' '}});
     }},
    {"--key-column", &TableFlags::key_columns, "COLUMN|none",
     "Which of its columns has the keys",
     [](Given& given) { return Text(&given.source.text.key_column); }},
    {"--key-type", &TableFlags::key_types, "integer|string",
     "What its keys are",
     [](Given& given) {
       return Choice(
           &given.source.text.key_type,
           {{"integer", KeyType::kInteger}, {"string", KeyType::kString}});
     }},
}};

absl::Status Apply(const PerTableFlag& flag, const TableFlags& flags,
                   std::map<std::string, Given>& tables) {
  std::set<std::string> seen;
  for (const std::string& use : flags.*flag.uses) {
    const std::string name = use.substr(0, use.find('='));
    if (!name.empty() && name.size() + 1 < use.size()) {
      if (!seen.insert(name).second) {
        return InvalidArgument("{} is given twice for {}", flag.name,
                               Quote(name));
      }
      if (flag.uses != &TableFlags::tables && !tables.contains(name)) {
        return InvalidArgument("{} names {}, but no --table does", flag.name,
                               Quote(name));
      }
      if (flag.value(tables[name]).set(use.substr(name.size() + 1)).ok())
        continue;
    }
    return InvalidArgument("{} takes NAME={}, not {}", flag.name, flag.form,
                           Quote(use));
  }
  return absl::OkStatus();
}

// If only the Python package reads the file, the error has the command that
// writes its keys out.
absl::StatusOr<Location> FindKeys(std::string_view location) {
  ASSIGN_OR_RETURN(Location found, ParseKeysLocation(location));
  const std::optional<ForeignFormat> format = ForeignFormatAt(found.path);
  if (!format || format->kind != ForeignFormat::Kind::kColumns) return found;
  return InvalidArgument(
      "{0}: it {1} {2}; write its keys as text with `python -m rowcall convert "
      "{0} OUT.txt{3}`, and give that file",
      Quote(found.path), IsFolder(found.path) ? "holds parts, each" : "is",
      format->name,
      found.tensor.empty() ? "" : " --key-column " + Quote(found.tensor));
}

absl::StatusOr<TableSource> FindFiles(Given given) {
  ASSIGN_OR_RETURN(given.source.parts, ParseParts(given.parts));
  if (given.keys) {
    ASSIGN_OR_RETURN(given.source.keys, FindKeys(*given.keys));
  }
  return given.source;
}

}  // namespace

void AddTableFlags(CommandLine& line, TableFlags* tables) {
  line.Group("Source");
  for (const PerTableFlag& flag : kPerTableFlags) {
    // The delimiters' names are too long for the left column of --help.
    const bool wide = flag.uses == &TableFlags::delimiters;
    line.Add(flag.name, fmt::format("NAME={}", wide ? "WHICH" : flag.form),
             Texts(&(tables->*flag.uses)), flag.help);
  }
  line.Add("--parts-strategy", "mod|div",
           StrategyChoice(&tables->parts_strategy),
           "How the rows of tables in parts were split");
}

void AddSourceFlags(CommandLine& line, TableFlags* tables,
                    std::string* repository) {
  AddTableFlags(line, tables);
  line.Add("--repository", "DIR", Text(repository),
           "The models that `rowcall publish` wrote there");
}

absl::Status CheckSource(const TableFlags& tables,
                         const std::string& repository) {
  if (!tables.tables.empty()) {
    if (repository.empty()) return absl::OkStatus();
    return UsageError("give --table or --repository, not both");
  }
  for (const PerTableFlag& flag : kPerTableFlags) {
    if ((tables.*flag.uses).empty()) continue;
    return UsageError("{} needs a --table", flag.name);
  }
  if (!tables.parts_strategy) return absl::OkStatus();
  return UsageError("--parts-strategy needs a --table");
}

absl::StatusOr<std::map<std::string, TableData>> ReadTables(
    const TableFlags& flags) {
  std::map<std::string, Given> tables;
  for (const PerTableFlag& flag : kPerTableFlags) {
    RETURN_IF_ERROR(Apply(flag, flags, tables));
  }
  TableSources sources;
  for (auto& [name, given] : tables) {
    given.source.parts_strategy = flags.parts_strategy;
    given.source.verbose = true;
    ASSIGN_OR_RETURN(sources[name],
                     Annotated(FindFiles(given), "table " + Quote(name)));
  }
  return rowcall::ReadTables(sources);
}

absl::StatusOr<Keys> ReadKeys(std::string_view location,
                              const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Location parsed, FindKeys(location));
  return rowcall::ReadKeys(parsed, options);
}

}  // namespace rowcall::flags

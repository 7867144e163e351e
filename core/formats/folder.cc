#include "core/formats/folder.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/gzip.h"
#include "core/formats/json_walk.h"
#include "core/formats/read_progress.h"
#include "core/formats/text/csv.h"
#include "core/formats/text/delimiter.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/text_file.h"

namespace rowcall {
namespace {

namespace fs = std::filesystem;

struct Part {
  std::string path;
  std::string name;
  int64_t bytes = 0;
  bool folder = false;
};

// What a folder holds, without markers such as _SUCCESS, checksums and empty
// files. "part-2" comes before "part-10".
absl::StatusOr<std::vector<Part>> ListParts(const fs::path& folder) {
  std::vector<Part> parts;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    Part part = {at->path(), at->path().filename()};
    if (part.name.starts_with('_') || part.name.starts_with('.') ||
        part.name.ends_with(".crc")) {
      continue;
    }
    std::error_code unknown;  // Opening the file will say why.
    part.folder = at->is_directory(unknown);
    part.bytes = part.folder ? 0 : static_cast<int64_t>(at->file_size(unknown));
    if (part.folder || part.bytes != 0) parts.push_back(std::move(part));
  }
  if (error) return InvalidArgument("cannot list it: {}", error.message());
  std::ranges::sort(parts, [](const Part& a, const Part& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  return parts;
}

bool Has(const fs::path& folder, std::string_view name) {
  std::error_code ignored;
  return fs::exists(folder / name, ignored);
}

// A folder whose files cannot be read one by one.
std::optional<ForeignFormat> FindFolderFormat(const fs::path& folder) {
  using Kind = ForeignFormat::Kind;
  constexpr std::string_view kExport =
      "only its log says which rows are current, so export it as Parquet or as "
      "CSV";
  if (Has(folder, "_delta_log")) {
    return ForeignFormat{"a Delta Lake table", Kind::kOther, kExport};
  }
  if (Has(folder, "_spark_metadata")) {
    return ForeignFormat{"the output of a Spark stream", Kind::kOther, kExport};
  }
  if (Has(folder, ".hoodie")) {
    return ForeignFormat{"an Apache Hudi table", Kind::kOther, kExport};
  }
  for (const Part& part :
       ListParts(folder / "metadata").value_or(std::vector<Part>())) {
    if (!part.name.ends_with(".metadata.json")) continue;
    return ForeignFormat{"an Apache Iceberg table", Kind::kOther, kExport};
  }
  if (Has(folder, ".metadata") || Has(folder, "__0_0.distcp")) {
    return ForeignFormat{"a PyTorch distributed checkpoint", Kind::kTensors};
  }
  if (Has(folder, "itemFactors") && Has(folder, "userFactors")) {
    return ForeignFormat{
        "a Spark ALS model, with the tables itemFactors and userFactors",
        Kind::kTensors};
  }
  if (Has(folder, ".zarray") || Has(folder, ".zgroup") ||
      Has(folder, "zarr.json")) {
    return ForeignFormat{"a Zarr store", Kind::kOther,
                         "save the table as .npy"};
  }
  return std::nullopt;
}

// Enough of a file to tell its format. Nothing, if it cannot be read.
std::string ReadStart(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  std::string start(size_t{1} << 20, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return start;
}

// Partitions lie in folders within folders, and links could go round for ever.
std::optional<ForeignFormat> FindFormatWithin(const std::string& path,
                                              int depth) {
  if (!IsFolder(path)) return FindForeignFormat(ReadStart(path), path);
  if (const auto format = FindFolderFormat(path)) return format;
  const auto parts = ListParts(path).value_or(std::vector<Part>());
  if (parts.empty() || depth == 0) return std::nullopt;
  const auto format = FindFormatWithin(
      std::ranges::max_element(parts, {}, &Part::bytes)->path, depth - 1);
  if (format && format->kind == ForeignFormat::Kind::kColumns) return format;
  return std::nullopt;
}

absl::Status NoTable(const std::vector<Part>& parts, std::string_view why) {
  return InvalidArgument(
      "a folder is read as parts of one table in CSV or similar text, but {}; "
      "it has {}",
      why, ListNames(parts, &Part::name));
}

absl::StatusOr<std::vector<Part>> FindParts(const std::string& folder) {
  if (const auto format = ForeignFormatAt(folder)) {
    if (format->kind != ForeignFormat::Kind::kColumns) {
      return format->Refuse(folder);
    }
    return NeedsConversion(
        fmt::format("a folder of parts, each {}", format->name), folder);
  }
  if (Has(folder, "_temporary") && !Has(folder, "_SUCCESS")) {
    return FailedPrecondition(
        "it has _temporary and no _SUCCESS, so the job that writes it has not "
        "finished");
  }
  ASSIGN_OR_RETURN(std::vector<Part> parts, ListParts(folder));
  if (parts.empty())
    return InvalidArgument("it is a folder with no data in it");
  for (const Part& part : parts) {
    const bool arrays = part.name.ends_with(".safetensors") ||
                        part.name.ends_with(".npy") ||
                        part.name.ends_with(".npz");
    if (!part.folder && !arrays) continue;
    return NoTable(
        parts, fmt::format("{} is {}, so give it by its own path",
                           Quote(part.name), arrays ? "not text" : "a folder"));
  }
  return parts;
}

// Calls `use` with a part's text and the options that name it.
template <typename Use>
absl::Status WithText(const Part& part, ReadOptions options, Use use) {
  const std::string folder = std::exchange(options.path, part.path);
  const auto read = [&](const Tensor& file,
                        const ReadOptions&) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const Tensor plain, Gunzip(file, options));
    if (const auto format = FindForeignFormat(AsText(plain), part.path)) {
      const bool columns = format->kind == ForeignFormat::Kind::kColumns;
      return format->Refuse(columns ? folder : part.path);
    }
    if (IsJson(AsText(plain), part.path)) {
      return NeedsConversion("JSON Lines", folder);
    }
    ASSIGN_OR_RETURN(const Tensor text, DecodeText(plain));
    RETURN_IF_ERROR(CheckRowLengths(Lines(text)));
    RETURN_IF_ERROR(use(text, options));
    return true;
  };
  return ReadFile(read, options).status();
}

// The last of the lines that the user said come before the rows.
std::string LastHeaderLine(const Tensor& text, const ReadOptions& options) {
  if (options.text.header_lines.value_or(0) == 0) return "";
  Lines lines(text);
  lines.Skip(*options.text.header_lines - 1);
  return std::string(lines.Next().value_or(""));
}

}  // namespace

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

absl::StatusOr<Array> ReadFolder(const ReadOptions& options) {
  const std::string name = Quote(options.path);
  ASSIGN_OR_RETURN(const std::vector<Part> parts,
                   Annotated(FindParts(options.path), name));

  // One layout serves for all. A part may have a single row, or none.
  const Part& model = *std::ranges::max_element(
      parts, {},
      [](const Part& part) { return std::min(part.bytes, int64_t{1} << 20); });
  CsvLayout layout;
  std::string header;
  RETURN_IF_ERROR(WithText(
      model, options,
      [&](const Tensor& text, const ReadOptions& in_part) -> absl::Status {
        ASSIGN_OR_RETURN(
            layout, FindCsvLayout(text, FindDelimiter(text, in_part), in_part));
        header = LastHeaderLine(text, in_part);
        return absl::OkStatus();
      }));
  if (!layout.columns.key) {
    return Annotate(
        NoTable(parts,
                "these have no keys to say which row is which, so join them "
                "into one file"),
        name);
  }

  int64_t total = 0;
  for (const Part& part : parts) total += part.bytes;
  ReadProgress progress(options, "reading", total);
  CsvRows rows(layout, options);
  int64_t done = 0;
  for (const Part& part : parts) {
    const int64_t above = &part == &model
                              ? layout.sample.first_line - 1
                              : options.text.header_lines.value_or(0);
    RETURN_IF_ERROR(WithText(
        part, options, [&](const Tensor& text, const ReadOptions& in_part) {
          if (layout.sample.has_header &&
              LastHeaderLine(text, in_part) != header) {
            return InvalidArgument("its header is not that of {}",
                                   Quote(model.name));
          }
          return rows.Add(text, above, in_part);
        }));
    progress.Reached(done += part.bytes);
  }
  ASSIGN_OR_RETURN(Array array, Annotated(rows.Finish(options), name));
  array.values_from += fmt::format(" in the {} files", parts.size());
  return array;
}

std::optional<ForeignFormat> ForeignFormatAt(const std::string& path) {
  constexpr int kDeepestPartition = 8;
  return FindFormatWithin(path, kDeepestPartition);
}

}  // namespace rowcall

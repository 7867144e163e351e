#include "core/formats/reader.h"

#include <filesystem>
#include <string_view>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/foreign.h"
#include "core/formats/gzip.h"
#include "core/formats/json_keys.h"
#include "core/formats/json_table.h"
#include "core/formats/json_walk.h"
#include "core/formats/npy.h"
#include "core/formats/npz.h"
#include "core/formats/safetensors.h"
#include "core/formats/text/key_lines.h"
#include "core/formats/text/text_file.h"
#include "core/formats/vecs.h"

namespace rowcall {
namespace {

using Reader = absl::StatusOr<Array> (*)(const Tensor&, const ReadOptions&);

absl::Status CheckUnnamed(const ReadOptions& options) {
  if (options.tensor.empty()) return absl::OkStatus();
  return InvalidArgument("it holds one array, which has no name; leave out {}",
                         Quote(":" + options.tensor));
}

absl::StatusOr<Array> ReadUnnamedNpy(const Tensor& file,
                                     const ReadOptions& options) {
  RETURN_IF_ERROR(CheckUnnamed(options));
  return ReadNpy(file);
}

absl::StatusOr<Array> ReadUnnamedVecs(const Tensor& file,
                                      const ReadOptions& options) {
  RETURN_IF_ERROR(CheckUnnamed(options));
  return ReadVecs(file, VecsType(options.path).value());
}

// Null if the file is not of a format that holds typed arrays.
Reader FindArrayReader(std::string_view bytes, std::string_view path) {
  if (bytes.starts_with(kNpyMagic)) return ReadUnnamedNpy;
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06")) {
    return ReadNpz;
  }
  if (StartsAsSafetensors(bytes)) return ReadSafetensors;
  // "{" can also be the first key of a vocabulary.
  const std::string_view start = Trim(bytes.substr(0, 4096));
  if (start.starts_with('{') &&
      start.find("\"weight_map\"") != std::string_view::npos) {
    return ReadShardedSafetensors;
  }
  if (path.ends_with(".npy")) return ReadUnnamedNpy;
  if (path.ends_with(".npz")) return ReadNpz;
  if (path.ends_with(".safetensors")) return ReadSafetensors;
  if (path.ends_with(".index.json")) return ReadShardedSafetensors;
  return nullptr;
}

// As FindArrayReader(), but fails, with the way out, for the files that people
// try and that no reader here takes.
absl::StatusOr<Reader> ChooseReader(const Tensor& file, std::string_view path) {
  // These start with a width, which may be any other format's mark.
  if (VecsType(path)) return ReadUnnamedVecs;
  if (path.ends_with(".distcp") || path.ends_with("/.metadata")) {
    return NeedsConversion(
        "a piece of a PyTorch distributed checkpoint",
        std::filesystem::absolute(path).parent_path().native());
  }
  if (const auto format = FindForeignFormat(AsText(file), path)) {
    return format->Refuse(path);
  }
  return FindArrayReader(AsText(file), path);
}

absl::Status CheckNoTextOptions(const ReadOptions& options,
                                std::string_view what) {
  if (!options.text.header_lines && !options.text.delimiter &&
      !options.text.key_column) {
    return absl::OkStatus();
  }
  return InvalidArgument("it is {}, so {} do not apply to it", what,
                         Advise(&Wording::text_options));
}

}  // namespace

absl::StatusOr<Array> ReadTableFile(const Tensor& file,
                                    const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Tensor contents, Gunzip(file, options));
  if (contents.size() == 0) return InvalidArgument("the file is empty");
  ASSIGN_OR_RETURN(const Reader reader, ChooseReader(contents, options.path));
  if (reader == nullptr) {
    ASSIGN_OR_RETURN(const Tensor text, DecodeText(contents));
    if (!IsJson(AsText(text), options.path))
      return ReadTextTable(text, options);
    RETURN_IF_ERROR(CheckNoTextOptions(options, "JSON"));
    return ReadJsonTable(text, options);
  }

  RETURN_IF_ERROR(CheckNoTextOptions(options, "not text"));
  ASSIGN_OR_RETURN(Array array, reader(contents, options));
  if (array.kind == Array::Kind::kPlain) return array;
  return InvalidArgument(
      "it holds {}, which can be keys{} but not rows",
      array.kind == Array::Kind::kUnsigned
          ? fmt::format("u{} values", Name(array.values.dtype()))
          : "strings",
      Advise(&Wording::give_keys, options.table));
}

absl::StatusOr<KeyFile> ReadKeyFile(const Tensor& file,
                                    const ReadOptions& options,
                                    std::optional<int64_t> rows) {
  ASSIGN_OR_RETURN(const Tensor contents, Gunzip(file, options));
  ASSIGN_OR_RETURN(const Reader reader, ChooseReader(contents, options.path));
  if (reader == nullptr) {
    ASSIGN_OR_RETURN(const Tensor text, DecodeText(contents));
    return IsJson(AsText(text), options.path)
               ? ReadJsonKeys(text, options, rows)
               : ReadKeyLines(text, options, rows);
  }
  ASSIGN_OR_RETURN(const Array array, reader(contents, options));
  KeyFile keys = {.from = array.values_from};
  ASSIGN_OR_RETURN(keys.keys, KeysFromArray(array, options.text.key_type));
  return keys;
}

}  // namespace rowcall

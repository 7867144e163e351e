#include "core/formats/reader.h"

#include <algorithm>
#include <string_view>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/gzip.h"
#include "core/formats/npy.h"
#include "core/formats/npz.h"
#include "core/formats/safetensors.h"
#include "core/formats/text/key_lines.h"
#include "core/formats/text/text_file.h"

namespace rowcall {
namespace {

using std::string_view_literals::operator""sv;

using Reader = absl::StatusOr<Array> (*)(const Tensor&, const ReadOptions&);

absl::StatusOr<Array> ReadUnnamedNpy(const Tensor& file,
                                     const ReadOptions& options) {
  if (options.tensor.empty()) return ReadNpy(file);
  return InvalidArgument("it holds one array, which has no name; leave out {}",
                         Quote(":" + options.tensor));
}

// Null if the file is not of a format that holds typed arrays.
Reader FindArrayReader(std::string_view bytes, std::string_view path) {
  if (bytes.starts_with(kNpyMagic)) return ReadUnnamedNpy;
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06")) {
    return ReadNpz;
  }
  if (bytes.size() > 8 && bytes.substr(4, 5) == "\0\0\0\0{"sv) {
    return ReadSafetensors;
  }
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
  const std::string_view bytes = AsText(file);
  const auto starts = [&](std::initializer_list<std::string_view> magics) {
    return std::ranges::any_of(magics, [&](std::string_view magic) {
      return bytes.starts_with(magic);
    });
  };
  if (starts({"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"})) {
    return NeedsConversion("a PyTorch file", path);
  }
  if (starts({"PAR1\x15"}) || (starts({"PAR1"}) && bytes.ends_with("PAR1"))) {
    return NeedsConversion("a Parquet file", path);
  }
  if (starts({"\x89HDF"})) return NeedsConversion("a Keras HDF5 file", path);
  if (bytes.ends_with("\x57\xfb\x80\x8b\x24\x75\x47\xdb") ||
      path.find(".data-00000-of-") != std::string_view::npos) {
    return NeedsConversion("a TensorFlow checkpoint", path);
  }
  if (starts({"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"})) {
    return InvalidArgument(
        "it is a Python pickle, which is never loaded; save the table with "
        "numpy.save() or gensim's save_word2vec_format()");
  }
  if (starts({"\xba\x16\x4f\x2f"})) {
    return InvalidArgument("it is a fastText model; use its .vec file");
  }
  if (starts({"BZh91AY&SY", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd"})) {
    return InvalidArgument("it is compressed, but not with gzip; unpack it");
  }
  if (starts({"version https://git-lfs"})) {
    return InvalidArgument(
        "it is a Git LFS pointer; fetch the file itself with `git lfs pull`");
  }
  const Reader reader = FindArrayReader(bytes, path);
  const std::string_view text = Trim(bytes.substr(0, 64));
  if (reader == nullptr &&
      (path.ends_with(".json") || path.ends_with(".jsonl")) &&
      (text.starts_with('{') || text.starts_with('['))) {
    return InvalidArgument(
        "it is JSON, but no safetensors index; save it as .npy or as CSV");
  }
  return reader;
}

}  // namespace

absl::StatusOr<Array> ReadTableFile(const Tensor& file,
                                    const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Tensor contents, Gunzip(file));
  if (contents.size() == 0) return InvalidArgument("the file is empty");
  ASSIGN_OR_RETURN(const Reader reader, ChooseReader(contents, options.path));
  if (reader == nullptr) return ReadTextTable(contents, options);

  if (options.text.header_lines || options.text.delimiter ||
      options.text.key_column) {
    return InvalidArgument("it is not text, so {} do not apply to it",
                           Advise(&Wording::text_options));
  }
  ASSIGN_OR_RETURN(Array array, reader(contents, options));
  if (array.kind == Array::Kind::kPlain) return array;
  return InvalidArgument(
      "it holds {}, which can be keys{} but not rows",
      array.kind == Array::Kind::kUnsigned
          ? fmt::format("u{} values", Name(array.values.dtype()))
          : "strings",
      Advise(&Wording::give_keys));
}

absl::StatusOr<Keys> ReadKeyFile(const Tensor& file, const ReadOptions& options,
                                 std::optional<int64_t> rows) {
  ASSIGN_OR_RETURN(const Tensor contents, Gunzip(file));
  ASSIGN_OR_RETURN(const Reader reader, ChooseReader(contents, options.path));
  if (reader == nullptr) return ReadKeyLines(contents, options, rows);
  ASSIGN_OR_RETURN(const Array array, reader(contents, options));
  return KeysFromArray(array, options.text.key_type);
}

}  // namespace rowcall

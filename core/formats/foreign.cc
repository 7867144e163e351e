#include "core/formats/foreign.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/array.h"
#include "core/formats/json_walk.h"
#include "core/formats/npy.h"
#include "core/formats/safetensors.h"

namespace rowcall {
namespace {

using std::string_view_literals::operator""sv;
using enum ForeignFormat::Kind;

constexpr std::string_view kSaveAsNpy = "save the table as .npy or as CSV";
constexpr std::string_view kSaveAsParquet = "export it as Parquet or as CSV";
constexpr std::string_view kUnpack = "unpack it, or compress it with gzip";

constexpr ForeignFormat kParquet = {"a Parquet file", kColumns};
constexpr ForeignFormat kFeather = {"a Feather (Arrow IPC) file", kColumns};
constexpr ForeignFormat kCheckpoint = {"a TensorFlow checkpoint", kTensors};
constexpr ForeignFormat kPickle = {
    "a Python pickle, which is never loaded", kOther,
    "save the table with numpy.save() or gensim's save_word2vec_format()"};
constexpr ForeignFormat kTar = {"a tar archive", kOther, "unpack it"};
constexpr ForeignFormat kFaiss = {"a Faiss index", kOther,
                                  "save its reconstruct_n() with numpy.save()"};

struct Signature {
  std::string_view magic;
  ForeignFormat format;
  size_t at = 0;
};

// The first that matches wins.
constexpr auto kSignatures = std::to_array<Signature>({
    {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", {"a PyTorch file", kTensors}},
    {"PAR1\x15", kParquet},
    {"ARROW1", kFeather},
    {"FEA1", kFeather},
    {"\x89HDF", {"an HDF5 file", kTensors}},
    {"\x80\x02", kPickle},
    {"\x80\x03", kPickle},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
    {"\xba\x16\x4f\x2f", {"a fastText model", kOther, "use its .vec file"}},
    {"ORC", {"an ORC file", kOther, kSaveAsParquet}},
    {"Obj\x01", {"an Avro file", kOther, kSaveAsParquet}},
    {"SEQ\x06", {"a Hadoop sequence file", kOther, kSaveAsParquet}},
    {"SQLite format 3", {"an SQLite database", kOther, kSaveAsParquet}},
    {"DUCK", {"a DuckDB database", kOther, kSaveAsParquet}, 8},
    {"GGUF", {"a GGUF model", kOther, kSaveAsNpy}},
    {"TFL3", {"a TensorFlow Lite model", kOther, kSaveAsNpy}, 4},
    {"MATLAB ", {"a MATLAB file", kOther, kSaveAsNpy}},
    {"X\n\0\0"sv, {"an R data file", kOther, "save it with write.csv()"}},
    {"RDX3\n", {"an R data file", kOther, "save it with write.csv()"}},
    {"IxF", kFaiss},
    {"IxM", kFaiss},
    {"IwF", kFaiss},
    {"IwP", kFaiss},
    {"IHN", kFaiss},
    {"\xd0\xcf\x11\xe0",
     {"an Excel workbook", kOther, "save the sheet as CSV"}},
    {"ustar\0"sv, kTar, 257},
    {"ustar  \0"sv, kTar, 257},
    {"7z\xbc\xaf", {"a 7-Zip archive", kOther, "unpack it"}},
    {"1AY&SY", {"compressed with bzip2", kOther, kUnpack}, 4},
    {"\xfd\x37zXZ", {"compressed with xz", kOther, kUnpack}},
    {"\x28\xb5\x2f\xfd", {"compressed with Zstandard", kOther, kUnpack}},
    {"\x04\x22\x4d\x18", {"compressed with LZ4", kOther, kUnpack}},
});

// Formats that have no mark of their own.
constexpr auto kExtensions = std::to_array<Signature>({
    {".arrow", kFeather},
    {".arrows", kFeather},
    {".ipc", kFeather},
    {".joblib", kPickle},
    {".onnx", {"an ONNX model", kOther, kSaveAsNpy}},
    {".tfrecord", {"a TFRecord file", kOther, kSaveAsNpy}},
    {".tfrecords", {"a TFRecord file", kOther, kSaveAsNpy}},
    {".ann", {"an Annoy index", kOther, kSaveAsNpy}},
    {".lance", {"a Lance file", kOther, kSaveAsParquet}},
    {".snappy", {"compressed with Snappy", kOther, kUnpack}},
    {".deflate", {"compressed with zlib", kOther, kUnpack}},
});

// "ORC" or "MATLAB " can also start a vocabulary.
bool CouldBeWord(std::string_view magic) {
  return std::ranges::all_of(
      magic, [](char c) { return absl::ascii_isalnum(c) || c == ' '; });
}

// Hive's text has the codes 1 and 2.
bool IsBinary(std::string_view bytes) {
  return std::ranges::any_of(bytes.substr(0, 512), [](unsigned char c) {
    return c == 0 || (c > 2 && c < '\t');
  });
}

}  // namespace

absl::Status ForeignFormat::Refuse(std::string_view path) const {
  return kind == kOther ? InvalidArgument("it is {}; {}", name, way_out)
                        : NeedsConversion(name, path);
}

std::optional<ForeignFormat> FindForeignFormat(std::string_view bytes,
                                               std::string_view path) {
  // An array's length or values may spell any short mark.
  if (StartsAsSafetensors(bytes) || bytes.starts_with(kNpyMagic)) {
    return std::nullopt;
  }
  const bool binary = IsBinary(bytes);
  for (const auto& [magic, format, at] : kSignatures) {
    if (bytes.substr(std::min(at, bytes.size())).starts_with(magic) &&
        (binary || !CouldBeWord(magic))) {
      return format;
    }
  }
  if (bytes.starts_with("PAR1") && bytes.ends_with("PAR1")) return kParquet;
  if (bytes.ends_with("\x57\xfb\x80\x8b\x24\x75\x47\xdb") ||
      path.find(".data-00000-of-") != std::string_view::npos) {
    return kCheckpoint;
  }
  for (const Signature& signature : kExtensions) {
    if (binary && HasExtension(path, signature.magic)) return signature.format;
  }
  if (bytes.starts_with("version https://git-lfs")) {
    return ForeignFormat{"a Git LFS pointer", kOther,
                         "fetch the file itself with `git lfs pull`"};
  }
  if (IsJsonLines(bytes, path)) return ForeignFormat{"JSON Lines", kColumns};
  return std::nullopt;
}

}  // namespace rowcall

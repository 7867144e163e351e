#include "core/formats/text/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/formats/gzip.h"
#include "core/formats/spill.h"
#include "core/formats/text/csv.h"
#include "core/formats/text/delimiter.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/word_vectors.h"

namespace rowcall {
namespace {

using std::string_view_literals::operator""sv;

absl::StatusOr<Tensor> ToUtf8(const Tensor& file, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return InvalidArgument("this system cannot read {}; save it as UTF-8",
                           encoding);
  }
  const absl::Cleanup closer = [converter] { iconv_close(converter); };

  Spill text;
  Evictor evictor(file);
  std::string chunk(size_t{1} << 16, '\0');
  char* in = const_cast<char*>(AsText(file).data());
  for (size_t left = file.size(); left > 0; evictor.Passed(in)) {
    char* out = chunk.data();
    size_t room = chunk.size();
    if (iconv(converter, &in, &left, &out, &room) == static_cast<size_t>(-1) &&
        errno != E2BIG) {
      return InvalidArgument(
          "it starts as {}, but byte {} is not valid in that", encoding,
          file.size() - left);
    }
    RETURN_IF_ERROR(text.Append({chunk.data(), chunk.size() - room}));
  }
  return text.Finish(DType::kUInt8, {text.size()});
}

}  // namespace

absl::StatusOr<Tensor> DecodeText(const Tensor& file) {
  const std::string_view bytes = AsText(file);
  if (bytes.starts_with("\xef\xbb\xbf")) return file.Slice(0, 3, file.size());
  if (bytes.starts_with("\xff\xfe\0\0"sv) ||
      bytes.starts_with("\0\0\xfe\xff"sv)) {
    return ToUtf8(file, "UTF-32");
  }
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return ToUtf8(file, "UTF-16");
  }
  return file;
}

absl::StatusOr<Tensor> ReadTextFile(const std::string& path) {
  ASSIGN_OR_RETURN(const Tensor file, Tensor::MapFile(path));
  ASSIGN_OR_RETURN(const Tensor plain, Gunzip(file));
  return DecodeText(plain);
}

absl::StatusOr<Array> ReadTextTable(const Tensor& text,
                                    const ReadOptions& options) {
  const bool columns_chosen =
      options.text.key_column || !options.tensor.empty();
  if (!options.text.header_lines && !columns_chosen &&
      options.text.delimiter.value_or(' ') == ' ' && HasWord2vecHeader(text)) {
    return ReadWord2vec(text, options);
  }
  RETURN_IF_ERROR(CheckRowLengths(Lines(text)));
  const char delimiter = FindDelimiter(text, options);
  absl::StatusOr<Array> array =
      delimiter == ' ' && !columns_chosen && StartsWithWords(text, options)
          ? ReadGlove(text, options)
          : ReadCsv(text, delimiter, options);
  if (!array.ok() &&
      std::ranges::count(AsText(text).substr(0, 4096), '\0') > 1) {
    return InvalidArgument(
        "it is neither text nor .npy, .npz, safetensors or word2vec binary");
  }
  return array;
}

}  // namespace rowcall

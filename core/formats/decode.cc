#include "core/formats/decode.h"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/formats/array.h"
#include "core/formats/spill.h"

namespace rowcall {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kChunkBytes = size_t{1} << 16;

absl::StatusOr<Tensor> ToUtf8(const Tensor& file, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return InvalidArgument("this system cannot read {}; save it as UTF-8",
                           encoding);
  }
  const absl::Cleanup closer = [converter] { iconv_close(converter); };

  Spill text;
  Evictor evictor(file);
  std::string chunk(kChunkBytes, '\0');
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

absl::StatusOr<Tensor> Gunzip(const Tensor& file) {
  std::string_view rest = AsText(file);
  if (!rest.starts_with("\x1f\x8b")) return file;

  z_stream stream = {};
  constexpr int kGzipWindowBits = 16 + MAX_WBITS;
  if (inflateInit2(&stream, kGzipWindowBits) != Z_OK) {
    return ResourceExhausted("there is no memory to inflate it");
  }
  const absl::Cleanup ender = [&stream] { inflateEnd(&stream); };

  Spill contents;
  Evictor evictor(file);
  std::string chunk(kChunkBytes, '\0');
  while (true) {
    const size_t offered = std::min(rest.size(), kChunkBytes);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(rest.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result == Z_BUF_ERROR) return DataLoss("its gzip data is truncated");
    if (result != Z_OK && result != Z_STREAM_END) {
      return DataLoss("its gzip data is damaged: {}",
                      stream.msg != nullptr ? stream.msg : zError(result));
    }
    RETURN_IF_ERROR(
        contents.Append({chunk.data(), chunk.size() - stream.avail_out}));
    rest.remove_prefix(offered - stream.avail_in);
    evictor.Passed(rest.data());
    if (result != Z_STREAM_END) continue;
    // Zeros may pad the end, and another member may follow, as from bgzip.
    if (rest.find_first_not_of('\0') == std::string_view::npos) break;
    inflateReset(&stream);
  }
  return contents.Finish(DType::kUInt8, {contents.size()});
}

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

}  // namespace rowcall

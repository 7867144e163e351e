#include "core/formats/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/formats/read_progress.h"
#include "core/formats/spill.h"

namespace rowcall {

absl::StatusOr<Tensor> Gunzip(const Tensor& file, const ReadOptions& options) {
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
  ReadProgress progress(options, "unpacking", file.size());
  std::string chunk(size_t{1} << 16, '\0');
  while (true) {
    const size_t offered = std::min(rest.size(), chunk.size());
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
    progress.Reached(file.size() - std::ssize(rest));
    if (result != Z_STREAM_END) continue;
    // Zeros may pad the end, and another member may follow, as from bgzip.
    if (rest.find_first_not_of('\0') == std::string_view::npos) break;
    inflateReset(&stream);
  }
  return contents.Finish(DType::kUInt8, {contents.size()});
}

}  // namespace rowcall

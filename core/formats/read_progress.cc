#include "core/formats/read_progress.h"

#include <algorithm>

#include "core/base/text.h"
#include "spdlog/spdlog.h"

namespace rowcall {

ReadProgress::ReadProgress(const ReadOptions& options, std::string_view verb,
                           int64_t total_bytes)
    : options_(options),
      verb_(verb),
      total_(total_bytes),
      step_(std::max(int64_t{128} << 20, total_bytes / 20)),
      next_(options.verbose ? step_ : INT64_MAX) {}

void ReadProgress::Log(int64_t bytes) {
  next_ = bytes + step_;
  spdlog::info("{} {}: {} of {}", verb_, Quote(options_.path),
               FormatBytes(bytes), FormatBytes(total_));
}

}  // namespace rowcall

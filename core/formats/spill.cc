#include "core/formats/spill.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/output_file.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;

std::string TemporaryDirectory() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  // /tmp is often held in memory, which is what spilling is meant to spare.
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

absl::Status SpillError(const std::string& directory) {
  const absl::Status cause = ErrnoError(Quote(directory));
  return {cause.code(),
          fmt::format("cannot write a temporary file in {}; set TMPDIR to a "
                      "writable directory with room for the table",
                      Message(cause))};
}

}  // namespace

Spill::~Spill() {
  if (file_ >= 0) close(file_);
}

absl::Status Spill::Append(std::string_view bytes) {
  while (buffer_.size() + bytes.size() >= kBufferBytes) {
    const size_t room = kBufferBytes - buffer_.size();
    buffer_ += bytes.substr(0, room);
    bytes.remove_prefix(room);
    RETURN_IF_ERROR(Flush());
  }
  buffer_ += bytes;
  return absl::OkStatus();
}

absl::Status Spill::Flush() {
  if (file_ < 0) {
    directory_ = TemporaryDirectory();
    std::string path = directory_ + "/rowcall-XXXXXX";
    file_ = mkostemp(path.data(), O_CLOEXEC);
    if (file_ < 0) return SpillError(directory_);
    unlink(path.c_str());
  }
  if (!WriteAll(file_, std::as_bytes(std::span(buffer_)))) {
    return SpillError(directory_);
  }
  written_ += std::ssize(buffer_);
  buffer_.clear();
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Spill::Finish(DType dtype, const Dims& shape) {
  if (file_ < 0) {
    // A short string lies inside its object, where it may not be aligned.
    const auto bytes = std::as_bytes(std::span(buffer_));
    const auto copy =
        std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    return Tensor::Borrow(dtype, shape, *copy, copy);
  }
  RETURN_IF_ERROR(Flush());
  ASSIGN_OR_RETURN(const Tensor file,
                   Tensor::MapFile(fmt::format("/proc/self/fd/{}", file_)));
  return file.AsStrided(dtype, shape, RowMajorStrides(SizeOf(dtype), shape), 0);
}

absl::Status KeyCollector::Add(std::string_view key) {
  RETURN_IF_ERROR(text_.Append(key));
  return Add(text_.size());
}

absl::Status KeyCollector::AddFrom(const Keys& keys, int64_t i) {
  if (keys.type == KeyType::kString) return Add(keys.StringAt(i));
  return type_ == KeyType::kString ? Add(std::to_string(keys.IntegerAt(i)))
                                   : Add(keys.IntegerAt(i));
}

absl::StatusOr<Keys> KeyCollector::Finish() {
  Keys keys = {.type = type_};
  ASSIGN_OR_RETURN(keys.numbers,
                   numbers_.Finish(DType::kInt64, {numbers_.size() / 8}));
  ASSIGN_OR_RETURN(keys.text, text_.Finish(DType::kUInt8, {text_.size()}));
  return keys;
}

}  // namespace rowcall

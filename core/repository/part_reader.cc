#include "core/repository/part_reader.h"

#include <algorithm>
#include <cstring>

#include "core/base/copy.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/checksum.h"

namespace rowcall {
namespace {

int64_t RoundUp(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace

absl::StatusOr<std::span<const std::byte>> BlockReader::Read(int64_t offset,
                                                             int64_t size) {
  if (size == 0) return std::span<const std::byte>();
  const int64_t block = part_.block_size;
  if (offset < begin_ || offset >= end_) {
    begin_ = end_ = offset / block * block;
  } else if (offset + size > end_) {
    std::memmove(buffer_.data(), &buffer_[offset - begin_], end_ - offset);
    begin_ = offset;
  }
  if (offset + size > end_) {
    const int64_t end = std::min(RoundUp(offset + size, block), part_.size);
    buffer_.resize(std::max<size_t>(buffer_.size(), end - begin_));
    const auto fresh = std::span(buffer_).subspan(end_ - begin_, end - end_);
    RETURN_IF_ERROR(file_.ReadAt(end_, fresh));
    for (int64_t at = end_; at < end; at += block) {
      const auto bytes = fresh.subspan(at - end_, std::min(block, end - at));
      if (part_.checksums.compare(at / block * kChecksumDigits, kChecksumDigits,
                                  Checksum(bytes)) != 0) {
        return DataLoss(
            "{} fails its checksum in bytes {} to {}, so it is damaged or "
            "half copied",
            Quote(file_.path()), at, at + bytes.size() - 1);
      }
    }
    end_ = end;
  }
  return std::span<const std::byte>(buffer_).subspan(offset - begin_, size);
}

PartReader::PartReader(const File& file, const Part& part)
    : file_(file),
      part_(part),
      row_bytes_(part.values && part.rows > 0 ? part.values->size / part.rows
                                              : 0),
      row_reader_(file, part),
      number_reader_(file, part),
      text_reader_(file, part) {}

int64_t PartReader::BatchEnd(int64_t first) const {
  constexpr int64_t kMostRows = 1 << 16;
  const int64_t last = std::min(first + kMostRows, part_.rows);
  if (row_bytes_ == 0) return last;
  const int64_t start = part_.values->offset;
  const int64_t end =
      RoundUp(start + (first + 1) * row_bytes_, part_.block_size);
  return std::min((end - start) / row_bytes_, last);
}

absl::StatusOr<RowBatch> PartReader::Read(int64_t first, int64_t last) {
  RowBatch batch = {.count = last - first};
  if (part_.key_text) {
    RETURN_IF_ERROR(ReadStrings(first, last));
    batch.keys = strings_;
  } else if (part_.keys) {
    RETURN_IF_ERROR(ReadNumbers(first, last));
    batch.ids = numbers_;
  }
  if (part_.values) {
    ASSIGN_OR_RETURN(batch.rows,
                     row_reader_.Read(part_.values->offset + first * row_bytes_,
                                      batch.count * row_bytes_));
  }
  return batch;
}

absl::Status PartReader::ReadNumbers(int64_t first, int64_t last) {
  ASSIGN_OR_RETURN(
      const std::span<const std::byte> bytes,
      number_reader_.Read(part_.keys->offset + first * 8, (last - first) * 8));
  numbers_.resize(last - first);
  CopyTo(bytes, reinterpret_cast<std::byte*>(numbers_.data()));
  return absl::OkStatus();
}

absl::Status PartReader::ReadStrings(int64_t first, int64_t last) {
  // A key starts where the one before it ends.
  RETURN_IF_ERROR(ReadNumbers(std::max<int64_t>(first - 1, 0), last));
  if (first == 0) numbers_.insert(numbers_.begin(), 0);
  const int64_t begin = numbers_.front();
  if (begin < 0 || !std::ranges::is_sorted(numbers_) ||
      numbers_.back() > part_.key_text->size) {
    return DataLoss("{} has keys that lie outside its text",
                    Quote(file_.path()));
  }
  ASSIGN_OR_RETURN(const std::span<const std::byte> text,
                   text_reader_.Read(part_.key_text->offset + begin,
                                     numbers_.back() - begin));
  strings_.clear();
  for (size_t i = 1; i < numbers_.size(); ++i) {
    strings_.emplace_back(
        reinterpret_cast<const char*>(text.data()) + (numbers_[i - 1] - begin),
        numbers_[i] - numbers_[i - 1]);
  }
  return absl::OkStatus();
}

}  // namespace rowcall

#include "core/repository/row_source.h"

#include <algorithm>
#include <string>

#include "core/base/status.h"
#include "core/partition/partition.h"
#include "core/storage/table_info.h"
#include "core/tensor/copy.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {

int64_t RowSource::run_length() const {
  constexpr size_t kRunBytes = 1 << 20;
  return static_cast<int64_t>(
      std::clamp<size_t>(kRunBytes / FormatOf(table).bytes(), 1, 65536));
}

absl::Status RowSource::CheckUnchanged() const {
  for (const Tensor& view : mapped) {
    RETURN_IF_ERROR(rowcall::CheckUnchanged(view));
  }
  return rowcall::CheckUnchanged(keys.numbers);
}

RunReader::RunReader(const RowSource& source, int stride)
    : source_(source), most_resident_((int64_t{16} << 20) / stride) {}

absl::StatusOr<std::span<const std::byte>> RunReader::Read(
    std::span<const int64_t> rows) {
  if (resident_ >= most_resident_) {
    for (const Tensor& tensor : source_.mapped) Evict(tensor);
    Evict(source_.keys.numbers);
    Evict(source_.keys.text);
    resident_ = 0;
  }
  buffer_.resize(rows.size() * FormatOf(source_.table).bytes());
  resident_ += std::ssize(buffer_);
  RETURN_IF_ERROR(source_.read(rows, buffer_.data()));
  return buffer_;
}

absl::Status ReadAll(
    const RowSource& source,
    absl::FunctionRef<absl::Status(std::span<const std::byte>)> visit) {
  RunReader reader(source);
  const int64_t length = source.run_length();
  auto skipped = source.skipped.begin();
  std::vector<int64_t> run;
  for (int64_t first = 0; first < source.size(); first += length) {
    run.clear();
    const int64_t end = std::min(first + length, source.size());
    for (int64_t row = first; row < end; ++row) {
      if (skipped != source.skipped.end() && *skipped == row) {
        ++skipped;
      } else {
        run.push_back(row);
      }
    }
    ASSIGN_OR_RETURN(const auto bytes, reader.Read(run));
    RETURN_IF_ERROR(visit(bytes));
  }
  return source.CheckUnchanged();
}

uint64_t HashAt(const Keys& keys, int64_t i) {
  return keys.type == KeyType::kString ? HashKey(keys.StringAt(i))
                                       : HashKey(keys.IntegerAt(i));
}

Id IdAt(const Keys& keys, int64_t i) {
  if (keys.type == KeyType::kString) return std::string(keys.StringAt(i));
  return keys.type == KeyType::kDense ? i : keys.IntegerAt(i);
}

}  // namespace rowcall

#include "core/repository/table_writer.h"

#include <algorithm>
#include <cmath>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/kernels/kernels.h"
#include "core/repository/checksum.h"
#include "core/storage/table_info.h"
#include "core/table/table_data.h"

namespace rowcall {

std::string_view Name(StoredType type) {
  return type.quantization == Quantization::kNone ? Name(type.dtype)
                                                  : Name(type.quantization);
}

RowConverter::RowConverter(const TableInfo& table, const TableData& data,
                           StoredType type)
    : name_(table.name),
      data_(&data),
      from_(FormatOf(table)),
      to_{type.dtype, type.quantization, from_.width},
      converts_(type != StoredType::Of(table)) {}

absl::StatusOr<RowConverter> RowConverter::Create(const TableInfo& table,
                                                  const TableData& data,
                                                  StoredType type) {
  RowConverter converter(table, data, type);
  if (!converter.converts_) return converter;
  if (!IsFloating(type.dtype)) {
    return InvalidArgument(
        "table {}: {} rows cannot be converted to {}, only to a floating or "
        "quantised type",
        Quote(table.name), Name(StoredType::Of(table)), Name(type));
  }
  if (type.quantization != Quantization::kNone && table.row_shape.size() != 1) {
    return InvalidArgument(
        "table {}: {} needs rows with one axis, not of shape {}; reshape them "
        "or use float16",
        Quote(table.name), Name(type), FormatShape(table.row_shape));
  }
  if (type.quantization == Quantization::kQ4 && table.row_shape[0] % 2 != 0) {
    return InvalidArgument(
        "table {}: q4 needs an even number of values in a row, not {}; use q8",
        Quote(table.name), table.row_shape[0]);
  }
  return converter;
}

absl::Status RowConverter::Read(std::span<const int64_t> rows, std::byte* out) {
  if (!converts_) return ReadRows(*data_, rows, out);
  // Few enough for all the buffers to stay in the cache.
  constexpr size_t kBatchValues = 16384;
  while (!rows.empty()) {
    const size_t count = std::min(rows.size(), kBatchValues / from_.width + 1);
    RETURN_IF_ERROR(ConvertBatch(rows.first(count), out));
    rows = rows.subspan(count);
    out += count * to_.bytes();
  }
  return absl::OkStatus();
}

void RowConverter::Convert(const std::byte* rows, size_t count,
                           const RowFormat& format, DType dtype, void* out) {
  addresses_.resize(count);
  for (size_t i = 0; i < count; ++i) addresses_[i] = rows + i * format.bytes();
  kernels::Convert({addresses_, RowSlice::Whole(format)}, dtype,
                   static_cast<std::byte*>(out));
}

absl::Status RowConverter::ConvertBatch(std::span<const int64_t> rows,
                                        std::byte* out) {
  const size_t count = rows.size();
  source_.resize(count * from_.bytes());
  RETURN_IF_ERROR(ReadRows(*data_, rows, source_.data()));
  if (to_.quantization == Quantization::kNone) {
    Convert(source_.data(), count, from_, to_.dtype, out);
  } else {
    floats_.resize(count * from_.width);
    Convert(source_.data(), count, from_, DType::kFloat32, floats_.data());
    kernels::Quantize(floats_, to_, out);
  }
  before_.resize(count * from_.width);
  after_.resize(before_.size());
  Convert(source_.data(), count, from_, DType::kFloat64, before_.data());
  Convert(out, count, to_, DType::kFloat64, after_.data());
  return Measure(rows);
}

absl::Status RowConverter::Measure(std::span<const int64_t> rows) {
  double largest = largest_error_;
  double errors = 0;
  double squares = 0;
  values_ += std::ssize(before_);
  for (size_t i = 0; i < before_.size(); ++i) {
    const double error = std::abs(after_[i] - before_[i]);
    if (std::isfinite(error)) [[likely]] {
      largest = std::max(largest, error);
      errors += error * error;
      squares += before_[i] * before_[i];
    } else if (std::isfinite(before_[i]) ||
               to_.quantization != Quantization::kNone) {
      const size_t row = i / from_.width;
      return Unfit(rows[row],
                   std::span(before_).subspan(row * from_.width, from_.width));
    } else {
      --values_;
    }
  }
  largest_error_ = largest;
  squared_errors_ += errors;
  squared_values_ += squares;
  return absl::OkStatus();
}

absl::Status RowConverter::Unfit(int64_t row,
                                 std::span<const double> values) const {
  const bool packed = to_.quantization != Quantization::kNone;
  double culprit = 0;
  for (const double value : values) {
    if (std::isfinite(value) ? std::abs(value) > std::abs(culprit) : packed) {
      culprit = value;
    }
  }
  return OutOfRange(
      "table {}: row {} has the value {}, which {} cannot hold; fix the row or "
      "store the table as a wider type",
      Quote(name_), row, culprit,
      Name(StoredType{to_.dtype, to_.quantization}));
}

std::optional<ConversionError> RowConverter::error() const {
  if (!converts_) return std::nullopt;
  if (largest_error_ == 0) return ConversionError();
  return ConversionError{
      .largest = largest_error_,
      .rms = std::sqrt(squared_errors_ / static_cast<double>(values_)),
      .relative_rms = std::sqrt(squared_errors_ / squared_values_)};
}

absl::StatusOr<TableWriter> TableWriter::Create(const TableData& data,
                                                const TableInfo& given,
                                                const TableInfo& stored) {
  ASSIGN_OR_RETURN(RowConverter converter,
                   RowConverter::Create(given, data, StoredType::Of(stored)));
  RowSource source = {.table = stored, .keys = data.keys, .mapped = data.parts};
  if (data.keys.type != KeyType::kDense) {
    // Where the first key wins, one pass gives one warning. Elsewhere no pass
    // finds anything to leave out.
    const int passes = data.first_key_wins ? 1 : HashPasses(given.rows);
    for (int pass = 0; pass < passes; ++pass) {
      ASSIGN_OR_RETURN(source.skipped,
                       FindRepeatedKeys(given.name, data, pass, passes));
    }
  }
  return TableWriter(std::move(source), std::move(converter));
}

absl::StatusOr<PublishedTable> TableWriter::Write(const Draft* draft, int parts,
                                                  Strategy strategy,
                                                  const Progress& progress,
                                                  Layer& layer) {
  const TableInfo& table = source_.table;
  const int64_t total = source_.size() - std::ssize(source_.skipped);
  Surveyor surveyor(FormatOf(table), total);
  PublishedTable done = {.table = table};
  RowSource source = source_;
  source.read = [&](std::span<const int64_t> rows, std::byte* out) {
    RETURN_IF_ERROR(converter_.Read(rows, out));
    surveyor.Add(rows, out);
    done.rows_written += std::ssize(rows);
    return absl::OkStatus();
  };
  if (draft != nullptr) {
    ASSIGN_OR_RETURN(layer.parts, WriteParts(draft->path(), source, parts,
                                             strategy, progress));
  } else {
    RETURN_IF_ERROR(ReadAll(source, [&](std::span<const std::byte>) {
      return progress ? progress(table.name, done.rows_written, total)
                      : absl::OkStatus();
    }));
  }
  survey_ = surveyor.Finish();
  done.error = converter_.error();
  for (const Part& part : layer.parts) done.bytes_written += part.size;
  return done;
}

absl::StatusOr<StoredTable> StoreLayer(const Draft& draft,
                                       const TableInfo& table,
                                       const Layer& layer) {
  const LayerLink link = {.file = {.name = table.name + ".layer.json"},
                          .content_id = layer.replaces
                                            ? layer.replaces->content_id
                                            : ContentId(table, layer),
                          .rows = table.rows};
  ASSIGN_OR_RETURN(LayerLink written, draft.WriteLayer(layer, link));
  return StoredTable{table, std::move(written)};
}

absl::Status CommitIfChecked(
    Draft* draft, const std::function<absl::StatusOr<Manifest>()>& compose,
    const CheckOptions& options, Published& published) {
  if (draft == nullptr) return compose().status();
  bool refused = false;
  const absl::StatusOr<uint64_t> version =
      draft->Commit([&]() -> absl::StatusOr<Manifest> {
        ASSIGN_OR_RETURN(Manifest manifest, compose());
        refused = options.refuse && !published.findings.empty();
        if (refused) return absl::CancelledError();
        return manifest;
      });
  published.version = version.value_or(0);
  return refused ? absl::OkStatus() : version.status();
}

}  // namespace rowcall

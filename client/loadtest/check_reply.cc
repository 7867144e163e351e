#include "client/loadtest/check_reply.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "client/loadtest/check_top_k.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/storage/table_info.h"

namespace rowcall::loadtest {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double NormOf(const std::vector<double>& values, double p) {
  double total = 0;
  for (const double value : values) {
    const double magnitude = std::abs(value);
    if (std::isnan(value)) return value;
    if (std::isinf(p)) {
      total = std::max(total, magnitude);
    } else {
      total += p == 2 ? value * value : std::pow(magnitude, p);
    }
  }
  return std::isinf(p) ? total : std::pow(total, 1 / p);
}

// Checks one query's result.
class Checker {
 public:
  Checker(const Query& query, const Result& result, const ExpectedTable& table)
      : query_(query),
        result_(result),
        table_(table),
        format_(FormatOf(table.info())),
        count_(std::ssize(query.ids) + std::ssize(query.keys)),
        padding_(KeyOf(query.padding_id)),
        stored_(format_.bytes()),
        row_shape_(table.info().row_shape) {
    const int64_t axis = row_shape_.empty() ? 1 : row_shape_.back();
    const auto [begin, end] = query.columns.value_or(Columns{0, axis});
    for (size_t i = 0; i < format_.width; ++i) {
      const int64_t column = static_cast<int64_t>(i) % axis;
      if (column >= begin && column < end) columns_.push_back(i);
    }
    if (!row_shape_.empty()) row_shape_.back() = end - begin;
    row_.assign(columns_.size(), 0);
  }

  absl::Status Check() {
    const bool pooled = query_.combiner != Combiner::kNone;
    const bool scored = query_.score_against.has_value();
    const DType dtype = query_.dtype.value_or(
        pooled || scored ? format_.accumulator() : format_.dtype);
    Dims shape = {pooled ? std::ssize(*query_.lengths) : count_};
    if (!scored)
      shape.insert(shape.end(), row_shape_.begin(), row_shape_.end());
    const Tensor& values = result_.values;
    if (values.dtype() != dtype || values.shape() != shape) {
      return DataLoss("the result is {} {}, but should be {} {}",
                      Name(values.dtype()), FormatShape(values.shape()),
                      Name(dtype), FormatShape(shape));
    }

    if (pooled) {
      RETURN_IF_ERROR(CheckBags());
    } else {
      const bool as_stored = dtype == format_.dtype && !query_.max_norm &&
                             format_.quantization == Quantization::kNone;
      for (int64_t i = 0; i < count_; ++i) {
        const bool found = Fetch(i) == Found::kRow;
        if (!found) std::ranges::fill(stored_, std::byte{0});
        const absl::Status status = scored      ? CheckScore(i)
                                    : as_stored ? CheckBits(i)
                                                : CheckValues(i);
        if (!status.ok()) return Annotate(status, Position(i));
      }
    }
    return CheckMissing();
  }

 private:
  enum class Found : uint8_t { kRow, kZeros, kLeftOut };

  std::optional<Key> KeyOf(const std::optional<Id>& id) const {
    if (!id) return std::nullopt;
    const auto* text = std::get_if<std::string>(&*id);
    if (text == nullptr) return std::get<int64_t>(*id);
    if (table_.info().key_type == KeyType::kString) return *text;
    return ParseIntegerKey(*text);
  }

  Key KeyAt(int64_t i) const {
    return query_.keys.empty() ? Key(query_.ids[i]) : Key(query_.keys[i]);
  }

  std::string Position(int64_t i) const {
    return fmt::format("id {} at position {}",
                       query_.keys.empty() ? std::to_string(query_.ids[i])
                                           : Quote(query_.keys[i]),
                       i);
  }

  bool Unavailable(int64_t i) const {
    return std::ranges::binary_search(result_.unavailable, i);
  }

  bool Read(const std::optional<Key>& key) {
    return key && table_.Read(*key, stored_.data());
  }

  // Puts the row that position `i` stands for, if any, in `stored_`.
  Found Fetch(int64_t i) {
    if (Unavailable(i)) return Found::kLeftOut;
    const Key key = KeyAt(i);
    if (key == padding_ && query_.combiner != Combiner::kNone) {
      return Found::kLeftOut;
    }
    if (Read(key)) return Found::kRow;
    if (key == padding_) return Found::kZeros;
    missing_.push_back(i);
    if (query_.on_missing == OnMissing::kSkip) return Found::kLeftOut;
    const bool replaced = query_.on_missing == OnMissing::kDefault &&
                          Read(KeyOf(query_.default_id));
    return replaced ? Found::kRow : Found::kZeros;
  }

  // Takes `stored_` to `row_`, sliced and clipped. Returns the size of the
  // numbers that unpacking it added up, which bounds the error of doing so.
  double Decode() {
    double largest = 0;
    for (size_t i = 0; i < row_.size(); ++i) {
      row_[i] = DecodeValue(format_, stored_.data(), columns_[i]);
    }
    if (format_.quantization != Quantization::kNone) {
      for (size_t i = 0; i < format_.width; ++i) {
        largest = std::max(largest,
                           std::abs(DecodeValue(format_, stored_.data(), i)));
      }
    }
    if (query_.max_norm) {
      const double norm = NormOf(row_, query_.norm_type);
      if (!std::isfinite(norm)) overflowed_ = true;
      if (norm > *query_.max_norm) {
        for (double& value : row_) value *= *query_.max_norm / norm;
        largest *= *query_.max_norm / norm;
      }
    }
    return 2 * largest;
  }

  // The error of `steps` additions of numbers whose sizes add up to `size`.
  double Slack(double size, size_t steps) const {
    if (query_.max_norm) steps += row_.size() + 32;
    return RoundingOf(format_.accumulator(), size) *
           static_cast<double>(steps + 8);
  }

  double Returned(size_t index) const {
    return DecodeValue({result_.values.dtype()}, result_.values.data(), index);
  }

  absl::Status Compare(size_t index, size_t column, double expected,
                       double slack) const {
    const DType dtype = result_.values.dtype();
    const double got = Returned(index);
    // How a row with no finite norm is clipped is not defined.
    if (got == expected || overflowed_ ||
        (std::isnan(got) && std::isnan(expected))) {
      return absl::OkStatus();
    }
    const double highest = dtype == DType::kFloat16 ? 65504 : 3.38e38;
    if (std::isinf(got) && expected * std::copysign(1, got) + slack > highest) {
      return absl::OkStatus();
    }
    if (std::isfinite(expected) &&
        std::abs(got - expected) <= slack + RoundingOf(dtype, expected)) {
      return absl::OkStatus();
    }
    return Differs(index, column, expected);
  }

  absl::Status Differs(size_t index, size_t column, double expected) const {
    return DataLoss("value {} is {:.9g}, but the source gives {:.9g}", column,
                    Returned(index), expected);
  }

  absl::Status CheckBits(int64_t i) {
    const size_t size = SizeOf(format_.dtype);
    const size_t first = i * row_.size();
    const std::byte* got = result_.values.data() + first * size;
    if (row_.size() == format_.width &&
        std::equal(stored_.begin(), stored_.end(), got)) {
      return absl::OkStatus();
    }
    for (size_t j = 0; j < row_.size(); ++j) {
      if (std::memcmp(got + j * size, &stored_[columns_[j] * size], size) !=
          0) {
        return Differs(first + j, j,
                       DecodeValue(format_, stored_.data(), columns_[j]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckValues(int64_t i) {
    overflowed_ = false;
    const double packed = Decode();
    for (size_t j = 0; j < row_.size(); ++j) {
      RETURN_IF_ERROR(Compare(i * row_.size() + j, j, row_[j],
                              Slack(std::abs(row_[j]) + packed, 0)));
    }
    return absl::OkStatus();
  }

  absl::Status CheckScore(int64_t i) {
    overflowed_ = false;
    const double packed = Decode();
    const std::vector<double> vector(query_.score_against->begin(),
                                     query_.score_against->end());
    double dot = 0;
    double size = 0;
    for (size_t j = 0; j < row_.size(); ++j) {
      dot += row_[j] * vector[j];
      size += (std::abs(row_[j]) + packed) * std::abs(vector[j]);
    }
    double scale = 1;
    if (query_.metric == Metric::kCosine) {
      const double norms = NormOf(row_, 2) * NormOf(vector, 2);
      scale = norms == 0 ? 0 : 1 / norms;
    }
    return Compare(i, 0, dot * scale, Slack(size * scale, 2 * row_.size()));
  }

  absl::Status CheckBags() {
    int64_t first = 0;
    for (size_t bag = 0; bag < query_.lengths->size(); ++bag) {
      const int64_t length = (*query_.lengths)[bag];
      if (absl::Status status = CheckBag(bag, first, length); !status.ok()) {
        return Annotate(status, fmt::format("bag {}, of the {} ids from "
                                            "position {}",
                                            bag, length, first));
      }
      first += length;
    }
    return absl::OkStatus();
  }

  absl::Status CheckBag(size_t bag, int64_t first, int64_t length) {
    const Combiner combiner = query_.combiner;
    std::vector<double> totals(row_.size(),
                               combiner == Combiner::kMax ? -kInfinity : 0);
    std::vector<double> sizes(row_.size());
    size_t members = 0;
    double divisor = 0;
    overflowed_ = false;
    const auto add = [&](double weight) {
      const double packed = Decode();
      for (size_t j = 0; j < row_.size(); ++j) {
        if (combiner != Combiner::kMax) {
          totals[j] += weight * row_[j];
        } else if (std::isnan(row_[j]) || row_[j] > totals[j]) {
          totals[j] = row_[j];
        }
        sizes[j] += std::abs(weight) * (std::abs(row_[j]) + packed);
      }
      divisor += combiner == Combiner::kSqrtN ? weight * weight : weight;
      ++members;
    };

    for (int64_t i = first; i < first + length; ++i) {
      const Found found = Fetch(i);
      if (found == Found::kLeftOut) continue;
      if (found == Found::kZeros) std::ranges::fill(stored_, std::byte{0});
      add(query_.weights ? (*query_.weights)[i] : 1);
    }
    if (members == 0) {
      // The row for empty bags may have been on the shard that failed.
      if (query_.empty_bag_id && !result_.unavailable.empty()) {
        return absl::OkStatus();
      }
      if (!Read(KeyOf(query_.empty_bag_id))) {
        std::ranges::fill(stored_, std::byte{0});
      }
      add(1);
    }

    if (combiner == Combiner::kSqrtN) divisor = std::sqrt(divisor);
    if (combiner == Combiner::kSum || combiner == Combiner::kMax) divisor = 1;
    const double scale = divisor == 0 ? 0 : 1 / divisor;
    for (size_t j = 0; j < row_.size(); ++j) {
      RETURN_IF_ERROR(Compare(bag * row_.size() + j, j, totals[j] * scale,
                              Slack(sizes[j] * std::abs(scale), 2 * members)));
    }
    return absl::OkStatus();
  }

  absl::Status CheckMissing() const {
    if (query_.on_missing == OnMissing::kError && !missing_.empty()) {
      return DataLoss("{} was answered, but the source lacks it",
                      Position(missing_[0]));
    }
    if (result_.missing != missing_) {
      return DataLoss(
          "the {} ids marked as missing are not the {} that the source lacks",
          result_.missing.size(), missing_.size());
    }
    return absl::OkStatus();
  }

  const Query& query_;
  const Result& result_;
  const ExpectedTable& table_;
  const RowFormat format_;
  const int64_t count_;
  const std::optional<Key> padding_;

  std::vector<std::byte> stored_;
  Dims row_shape_;
  std::vector<size_t> columns_;  // Which of a stored row's values are read.
  std::vector<double> row_;
  bool overflowed_ = false;
  std::vector<int64_t> missing_;
};

template <typename T>
T ValueAt(const std::byte* values, size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return value;
}

double HalfAt(const std::byte* values, size_t index) {
  const auto bits = ValueAt<uint16_t>(values, index);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = 0;
  if (exponent == 0) {
    magnitude = fraction * 0x1p-24;
  } else if (exponent < 31) {
    magnitude = (1024 + fraction) * 0x1p-25 * (1 << exponent);
  } else {
    magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                              : std::numeric_limits<double>::quiet_NaN();
  }
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

}  // namespace

absl::Status CheckReply(const Request& request, const Reply& reply,
                        const ExpectedTables& tables) {
  if (reply.results.size() != request.queries.size()) {
    return DataLoss("the reply has {} results for {} queries",
                    reply.results.size(), request.queries.size());
  }
  for (size_t i = 0; i < reply.results.size(); ++i) {
    const Query& query = request.queries[i];
    const Result& result = reply.results[i];
    const auto table = tables.find(query.table);
    absl::Status status;
    if (table == tables.end()) {
      status = DataLoss("the source has no such table");
    } else if (!result.unavailable.empty() &&
               (!request.allow_partial || reply.failed_shards.empty())) {
      status = DataLoss("ids are marked unavailable, but the reply is whole");
    } else if (query.top_k) {
      status = CheckTopK(query, result, *table->second,
                         request.allow_partial && !reply.failed_shards.empty());
    } else {
      status = Checker(query, result, *table->second).Check();
    }
    if (!status.ok()) {
      return Annotate(status, fmt::format("version {}, table {}", reply.version,
                                          Quote(query.table)));
    }
  }
  return absl::OkStatus();
}

double DecodeValue(const RowFormat& format, const std::byte* row,
                   size_t index) {
  if (format.quantization == Quantization::kQ8) {
    const std::byte* tail = row + format.width;
    const double code = ValueAt<uint8_t>(row, index);
    return code * ValueAt<float>(tail, 0) + ValueAt<float>(tail, 1);
  }
  if (format.quantization == Quantization::kQ4) {
    const std::byte* tail = row + format.width / 2;
    const int code = ValueAt<uint8_t>(row, index / 2) >> (index % 2 * 4) & 15;
    return code * HalfAt(tail, 0) + HalfAt(tail, 1);
  }
  switch (format.dtype) {
    case DType::kFloat16:
      return HalfAt(row, index);
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t{ValueAt<uint16_t>(row, index)}
                                  << 16);
    case DType::kFloat32:
      return ValueAt<float>(row, index);
    case DType::kFloat64:
      return ValueAt<double>(row, index);
    case DType::kInt8:
      return ValueAt<int8_t>(row, index);
    case DType::kInt16:
      return ValueAt<int16_t>(row, index);
    case DType::kInt32:
      return ValueAt<int32_t>(row, index);
    case DType::kInt64:
      return static_cast<double>(ValueAt<int64_t>(row, index));
    case DType::kUInt8:
    case DType::kBool:
      break;
  }
  return ValueAt<uint8_t>(row, index);
}

double RoundingOf(DType dtype, double value) {
  const double magnitude = std::abs(value);
  switch (dtype) {
    case DType::kFloat16:
      return magnitude * 0x1p-11 + 0x1p-25;
    case DType::kBFloat16:
      return magnitude * 0x1p-8 + 0x1p-134;
    case DType::kFloat32:
      return magnitude * 0x1p-24 + 0x1p-150;
    default:
      return magnitude * 0x1p-53;
  }
}

}  // namespace rowcall::loadtest

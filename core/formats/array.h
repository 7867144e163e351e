// What the readers of all formats are told, and what they return.

#ifndef ROWCALL_CORE_FORMATS_ARRAY_H_
#define ROWCALL_CORE_FORMATS_ARRAY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/table/table_data.h"
#include "rowcall/description.h"
#include "rowcall/tensor.h"

namespace rowcall {

struct ReadOptions {
  std::string path;
  std::string tensor;  // The TENSOR of FILE:TENSOR, or empty.
  std::string table;   // For messages that say which flag to pass.

  // What the flags say about a text file.
  bool separate_keys = false;
  std::optional<int64_t> header_lines;
  std::optional<char> delimiter;
  std::optional<std::string> key_column;
  std::optional<KeyType> key_type;

  // The file lists keys to delete. No number of rows would show up a wrong
  // guess at its header or its column, so none is made.
  bool deleting = false;
};

struct Array {
  // All kinds but the first have no DType, and can serve only as keys.
  enum class Kind : uint8_t {
    kPlain,
    kUnsigned,  // `values` has the signed type of the same size.
    kBytes,     // Strings padded with zeros along the last axis, as uint8.
    kUnicode,   // The same, as int32 code points.
  };

  Tensor values;
  Kind kind = Kind::kPlain;

  // What the file says about the rows; see TableData.
  Quantization quantization = Quantization::kNone;
  Keys keys;
  bool first_key_wins = false;
};

// The tensor that `options` names; failing that, the file's only one, or the
// one named as the table is. The error lists `tensors`, which maps each name to
// a note on it, such as its shape.
absl::StatusOr<std::string> ChooseTensor(
    const std::map<std::string, std::string>& tensors,
    const ReadOptions& options);

// Fails if `options` names a tensor, for formats that have no names.
absl::Status CheckNoTensorNamed(const ReadOptions& options);

// The error for a kind of file that only the Python package reads.
absl::Status NeedsConversion(std::string_view kind, const ReadOptions& options);

// The bytes of a contiguous tensor.
inline std::string_view AsText(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes().size()};
}

// Evicts a mapped file behind a reader that goes through it once.
class Evictor {
 public:
  explicit Evictor(const Tensor& file) : file_(file) {}

  // Says that the reader has no more use for the bytes before `position`.
  void Passed(const void* position);

 private:
  Tensor file_;
  int64_t evicted_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_ARRAY_H_

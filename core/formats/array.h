// What the readers of all formats are told, and what they return.

#ifndef ROWCALL_CORE_FORMATS_ARRAY_H_
#define ROWCALL_CORE_FORMATS_ARRAY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/table/table_data.h"
#include "core/tensor/mapped_file.h"
#include "rowcall/description.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Settles what the content of a text file leaves in doubt. The readers guess
// whatever is not set.
struct TextOptions {
  std::optional<int64_t> header_lines;  // The lines above the rows.
  std::optional<char> delimiter;
  std::optional<std::string> key_column;  // A name, a number from 1, or "none".
  std::optional<KeyType> key_type;
};

// All that a reader knows about one file, beside its bytes.
struct ReadOptions {
  std::string path;
  std::string tensor;  // Or the columns of a text file. Empty if not chosen.
  std::string table;
  TextOptions text;
  bool separate_keys = false;  // The table's keys are in another file.

  // The file lists keys to delete. No number of rows would show up a wrong
  // guess at its header or its column, so none is made.
  bool deleting = false;

  bool verbose = false;  // Log the progress through a large file.
};

// The contents of one file, before they are joined into a table or made keys.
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

  // Where in the file they are, for the log: `column "id"`. Empty if the file
  // holds nothing else.
  std::string values_from;
  std::string keys_from;
};

// The contents of a file of keys, in row order.
struct KeyFile {
  Keys keys;
  std::string from;   // As in Array.
  std::string order;  // For the log, what row numbers were followed, if any.
};

// The keys in a list, or a single column, of integers or strings.
absl::StatusOr<Keys> KeysFromArray(const Array& array,
                                   std::optional<KeyType> type);

// The error for a kind of file that only the Python package reads.
absl::Status NeedsConversion(std::string_view kind, std::string_view path);

// Key `i`, for a message.
std::string DescribeKey(const Keys& keys, int64_t i);

// Whether `path` ends in `extension`, in any case and perhaps before ".gz".
bool HasExtension(std::string_view path, std::string_view extension);

// The bytes of a contiguous tensor.
inline std::string_view AsText(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes().size()};
}

// Maps the file at `options.path` and returns what `read` makes of it. An error
// names the file. A write to the file meanwhile is reported in place of
// whatever it made the reader say.
template <typename Read, typename... Args>
auto ReadFile(Read read, const ReadOptions& options, const Args&... args)
    -> decltype(read(Tensor(), options, args...)) {
  ASSIGN_OR_RETURN(const Tensor file, Tensor::MapFile(options.path));
  auto result = read(file, options, args...);
  RETURN_IF_ERROR(CheckUnchanged(file));
  return Annotated(std::move(result), Quote(options.path));
}

// Keeps a large mapped file from filling memory while a reader goes through it
// once. The reader reports its progress, and the pages behind it are evicted.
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

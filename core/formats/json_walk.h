// Goes through JSON of any size in bounded memory, for the readers of tables
// and of keys.

#ifndef ROWCALL_CORE_FORMATS_JSON_WALK_H_
#define ROWCALL_CORE_FORMATS_JSON_WALK_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Whether `text` starts as an object does or, in a file that is named as JSON,
// as a list does. "{" and "[PAD]" can also be the first keys of a vocabulary.
bool IsJson(std::string_view text, std::string_view path);

// Whether it has an object on each line.
bool IsJsonLines(std::string_view text, std::string_view path);

struct JsonToken {
  enum class Kind : uint8_t {
    kObject,  // Its start.
    kList,    // The same.
    kEnd,     // Of either.
    kName,    // Of an object's member, whose value comes next.
    kString,
    kNumber,
    kOther,  // null, true or false.
  };

  Kind kind = Kind::kOther;
  std::string_view text;  // Lasts until the next token.
  int depth = 0;          // How many objects and lists it lies within.
  int64_t line = 0;
};

// Calls `visit` with each token, until it fails. If `options.tensor` names a
// member, such as "vocab" or "model.vocab", only that member's value is
// visited, as if it were the whole file. Returns the names of the first few
// lists outside it.
absl::StatusOr<std::vector<std::string>> WalkJson(
    const Tensor& text, const ReadOptions& options,
    absl::FunctionRef<absl::Status(const JsonToken&)> visit);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_JSON_WALK_H_

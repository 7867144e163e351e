// The tensors of a file that holds several: which one is meant, and which of
// the others may belong with it.

#ifndef ROWCALL_CORE_FORMATS_LISTING_H_
#define ROWCALL_CORE_FORMATS_LISTING_H_

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// What a file says about a tensor that has not been read.
struct Listed {
  std::optional<Dims> shape;
  bool could_be_keys = false;  // By its type: integers, strings or objects.
};

using Listing = std::map<std::string, Listed>;

// The tensor that `options` names; failing that, the file's only one, or the
// one named as the table is. The error lists the likeliest tables first.
absl::StatusOr<std::string> ChooseTensor(const Listing& tensors,
                                         const ReadOptions& options);

// Warns of each of `others` that could hold the keys of `table`, unless it has
// keys already.
void WarnOfUnreadKeys(const Listing& others, const Array& table,
                      const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_LISTING_H_

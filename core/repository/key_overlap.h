// Compares a list of keys with those of a stored table, by samples, so that the
// cost does not grow with the stored table.

#ifndef ROWCALL_CORE_REPOSITORY_KEY_OVERLAP_H_
#define ROWCALL_CORE_REPOSITORY_KEY_OVERLAP_H_

#include <optional>

#include "absl/status/statusor.h"
#include "core/repository/model_folder.h"
#include "core/table/table_data.h"
#include "rowcall/lookup.h"

namespace rowcall {

struct Overlap {
  // Of the shorter list, the share that the other has too. 1 if the stored
  // table is too small for a sample of the keys to tell.
  double share = 1;
  std::optional<Id> new_key;  // If most of the keys are new.
};

// `table` has keys of the same type.
absl::StatusOr<Overlap> EstimateOverlap(const ModelFolder& folder,
                                        const StoredTable& table,
                                        const Keys& keys);

// A key of the keyed `table` that `keys` lacks. It is all but sure to find one
// if a fifth of them are lacking.
absl::StatusOr<std::optional<Id>> FindLostKey(const ModelFolder& folder,
                                              const StoredTable& table,
                                              const Keys& keys);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_KEY_OVERLAP_H_

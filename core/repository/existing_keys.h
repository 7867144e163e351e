#ifndef ROWCALL_CORE_REPOSITORY_EXISTING_KEYS_H_
#define ROWCALL_CORE_REPOSITORY_EXISTING_KEYS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/repository/model_folder.h"
#include "core/table/table_data.h"

namespace rowcall {

// How many of `keys`, which are distinct, the keyed table that `chain` makes
// has. Touches a few pages for each key and layer, however large the table.
// It reads hashes without verifying them: no row depends on the answer.
absl::StatusOr<int64_t> CountExisting(const ModelFolder& folder,
                                      const Chain& chain, const Keys& keys);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_EXISTING_KEYS_H_

// Prepares and checks the keys that a delta changes or deletes.

#ifndef ROWCALL_CORE_REPOSITORY_DELTA_KEYS_H_
#define ROWCALL_CORE_REPOSITORY_DELTA_KEYS_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/model_folder.h"
#include "core/table/table_data.h"

namespace rowcall {

// Converts keys to the type that `table` uses, which is integers for a dense
// table. An integer and its decimal string convert to each other.
absl::StatusOr<Keys> ConvertKeys(const Keys& keys, const TableInfo& table);

// Without repeats, in the order of their first appearance.
absl::StatusOr<Keys> DistinctKeys(const Keys& keys);

// Fails, naming the key, if both lists have one.
absl::Status CheckDisjoint(const Keys& changed, const Keys& deleted);

// Counts how many of the distinct `keys` exist in the keyed table that `chain`
// makes. It touches a few pages for each key and layer, however large the table
// is. It reads key hashes without verifying their checksums, because no row
// depends on the count.
absl::StatusOr<int64_t> CountExisting(const ModelFolder& folder,
                                      const Chain& chain, const Keys& keys);
absl::StatusOr<int64_t> CountExisting(const ModelFolder& folder,
                                      const Chain& chain,
                                      std::vector<uint64_t> hashes);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_DELTA_KEYS_H_

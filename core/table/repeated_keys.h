#ifndef ROWCALL_CORE_TABLE_REPEATED_KEYS_H_
#define ROWCALL_CORE_TABLE_REPEATED_KEYS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/table/table_data.h"

namespace rowcall {

// Looks for repeats among the keys that hash to `shard` of `shards`, with about
// 20 bytes for each beside its text. Where the first key wins, logs a warning
// and returns the rows to leave out, ascending. Elsewhere a repeat is an error
// that names the table, the key and both rows.
absl::StatusOr<std::vector<int64_t>> FindRepeatedKeys(const std::string& name,
                                                      const TableData& data,
                                                      int shard = 0,
                                                      int shards = 1);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_REPEATED_KEYS_H_

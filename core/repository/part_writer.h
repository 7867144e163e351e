#ifndef ROWCALL_CORE_REPOSITORY_PART_WRITER_H_
#define ROWCALL_CORE_REPOSITORY_PART_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/manifest.h"
#include "core/repository/repository.h"
#include "core/table/table_data.h"

namespace rowcall {

// The rows to write as a layer, numbered from 0. They come from a user's table
// or from Fold(), and are read on demand so that they need not fit in memory.
struct RowSource {
  TableInfo table;  // The table that they belong to.
  // One for each row. Without them, the rows are all of a dense table.
  Keys keys;
  std::vector<int64_t> skipped;  // Rows to leave out, ascending.
  // Writes the stored bytes of some rows. Empty for keys that are deleted.
  std::function<absl::Status(std::span<const int64_t> rows, std::byte* out)>
      read;
  // The mapped files behind `read`, to keep out of the resident set.
  std::vector<Tensor> mapped;
};

// The hash of the `i`th key, of either type.
uint64_t HashAt(const Keys& keys, int64_t i);

// How many passes to make over that many keys. Each pass takes one range of
// hashes, so that its memory stays small compared with the table.
int HashPasses(int64_t keys);

// Streams the rows into `parts` new, synced files in `folder`. Fails if a
// file that they come from changes meanwhile.
absl::StatusOr<std::vector<Part>> WriteParts(const std::string& folder,
                                             const RowSource& source, int parts,
                                             Strategy strategy,
                                             const Progress& progress);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_PART_WRITER_H_

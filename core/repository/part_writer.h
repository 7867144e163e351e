#ifndef ROWCALL_CORE_REPOSITORY_PART_WRITER_H_
#define ROWCALL_CORE_REPOSITORY_PART_WRITER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/repository/manifest.h"
#include "core/repository/repository.h"
#include "core/repository/row_source.h"

namespace rowcall {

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

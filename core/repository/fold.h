#ifndef ROWCALL_CORE_REPOSITORY_FOLD_H_
#define ROWCALL_CORE_REPOSITORY_FOLD_H_

#include "absl/status/statusor.h"
#include "core/repository/model_folder.h"
#include "core/repository/part_writer.h"

namespace rowcall {

// The rows that a whole chain of layers comes to, all of them verified, so that
// damage is never given a fresh checksum. The deltas' rows that still count go
// to a temporary file, and the base's are read where they are.
absl::StatusOr<RowSource> Fold(const ModelFolder& folder,
                               const TableInfo& table, const Chain& chain);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_FOLD_H_

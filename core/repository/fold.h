#ifndef ROWCALL_CORE_REPOSITORY_FOLD_H_
#define ROWCALL_CORE_REPOSITORY_FOLD_H_

#include "absl/status/statusor.h"
#include "core/repository/model_folder.h"
#include "core/repository/row_source.h"

namespace rowcall {

// Returns the table's rows with all the deltas of `chain` applied, to compact,
// export or compare. Every row is verified, so damage never
// gets a fresh checksum. The deltas' live rows are copied to a temporary file,
// and the base's rows are read in place.
absl::StatusOr<RowSource> Fold(const ModelFolder& folder,
                               const TableInfo& table, const Chain& chain);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_FOLD_H_

#ifndef ROWCALL_SERVER_TABLE_LOADER_H_
#define ROWCALL_SERVER_TABLE_LOADER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/base/memory_budget.h"
#include "core/table/catalog.h"
#include "server/options.h"

namespace rowcall {

// Reads this shard's rows of the --table flags: all that the server's catalog
// will ever hold. Blocks for as long as that takes.
absl::StatusOr<Catalog::Contents> LoadTables(
    const ServerOptions& options, const std::shared_ptr<MemoryBudget>& memory,
    const std::shared_ptr<Disk>& disk);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_TABLE_LOADER_H_

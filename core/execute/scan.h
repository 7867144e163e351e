#ifndef ROWCALL_CORE_EXECUTE_SCAN_H_
#define ROWCALL_CORE_EXECUTE_SCAN_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "core/execute/ranking.h"
#include "core/execute/shard_query.h"
#include "core/table/table_shard.h"

namespace rowcall {

// Finds one shard's best rows for one valid top-k query. It copies what it
// needs of the query, because its threads may outlast a call that is cancelled.
//
// Call Begin(), then Run() for each stretch, in any order and on any threads.
// The last to end fills in found().
class Scan {
 public:
  static std::unique_ptr<Scan> Create(const TableInfo& table,
                                      const ShardQuery& query);
  // The most memory that it takes, apart from each thread's few hundred KiB.
  static int64_t MostBytes(const TableInfo& table, const ShardQuery& query);

  virtual ~Scan() = default;

  // Returns the number of stretches, at least 1. `shard` must outlive them.
  virtual size_t Begin(const TableShard& shard) = 0;
  virtual absl::Status Run(size_t stretch) = 0;
  const Found& found() const { return found_; }

 protected:
  Found found_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_SCAN_H_

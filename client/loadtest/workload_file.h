// Workloads as JSON, and the tables that they describe.

#ifndef ROWCALL_CLIENT_LOADTEST_WORKLOAD_FILE_H_
#define ROWCALL_CLIENT_LOADTEST_WORKLOAD_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/loadtest/workload.h"

namespace rowcall::loadtest {

// The queries have yet to pass Complete().
absl::StatusOr<Workload> ParseWorkload(std::string_view json);

// From a file, or by the name of one in workloads/, which are built in.
absl::StatusOr<Workload> ReadWorkload(const std::string& name);

// Writes each table to DIRECTORY/NAME.npy as `rowcall create` would, the ith
// with the seed `seed + i`. Returns a NAME=FILE for each.
absl::StatusOr<std::vector<std::string>> CreateTables(
    const Workload& workload, const std::string& directory, int64_t max_rows,
    uint64_t seed);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_WORKLOAD_FILE_H_

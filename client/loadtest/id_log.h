#ifndef ROWCALL_CLIENT_LOADTEST_ID_LOG_H_
#define ROWCALL_CLIENT_LOADTEST_ID_LOG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rowcall/description.h"

namespace rowcall::loadtest {

// Recorded ids to replay, in the order of their file. There is at least one.
struct IdLog {
  std::vector<int64_t> ids;
  std::vector<std::string> keys;  // In place of `ids`, for string keys.
  std::vector<int64_t> lengths;   // How many each line has.

  int64_t size() const { return std::ssize(ids) + std::ssize(keys); }
};

// Reads `FILE[:COLUMN]` for a table with that type of key.
// docs/reference/loadtest.md lists the forms.
absl::StatusOr<IdLog> ReadIdLog(const std::string& location, KeyType key_type);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_ID_LOG_H_

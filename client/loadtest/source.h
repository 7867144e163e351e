#ifndef ROWCALL_CLIENT_LOADTEST_SOURCE_H_
#define ROWCALL_CLIENT_LOADTEST_SOURCE_H_

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/loadtest/expected_rows.h"
#include "client/loadtest/options.h"
#include "core/table/table_data.h"
#include "rowcall/description.h"

namespace rowcall::loadtest {

// What the load test knows of the model from the source flags: the keys to draw
// from, and the rows to expect.
struct Source {
  std::map<std::string, Keys> keys;  // By table.
  // Null if replies are not to be verified.
  std::unique_ptr<ExpectedRows> expected;
};

// Fails if the source could not verify one of the workload's tables.
absl::StatusOr<Source> OpenSource(const Options& options,
                                  const ModelInfo& model);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_SOURCE_H_

#ifndef ROWCALL_CLIENT_LOADTEST_CHECK_TOP_K_H_
#define ROWCALL_CLIENT_LOADTEST_CHECK_TOP_K_H_

#include "absl/status/status.h"
#include "client/loadtest/expected_rows.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

// As CheckReply(), for top-k of a whole table with nothing excluded. A
// `partial` result may lack any rows. The first check of a vector scores the
// whole table.
absl::Status CheckTopK(const Query& query, const Result& result,
                       const ExpectedTable& table, bool partial);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_CHECK_TOP_K_H_

// What a report says of the ids that were sent.

#ifndef ROWCALL_CLIENT_LOADTEST_ID_SUMMARY_H_
#define ROWCALL_CLIENT_LOADTEST_ID_SUMMARY_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "client/loadtest/traffic.h"
#include "client/loadtest/workload.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

struct IdSummary {
  std::string table;
  std::string distribution;
  std::vector<std::pair<Id, double>> hottest;  // Each with its share.
};

// One for each of the workload's queries, over the traffic's first `requests`.
// Of a long run it counts about a million ids.
std::vector<IdSummary> SummarizeIds(const Workload& workload,
                                    const Traffic& traffic, int64_t requests);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_ID_SUMMARY_H_

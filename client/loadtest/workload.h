// What each request asks for, as flags or a workload file state it.

#ifndef ROWCALL_CLIENT_LOADTEST_WORKLOAD_H_
#define ROWCALL_CLIENT_LOADTEST_WORKLOAD_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/loadtest/distribution.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

// Each bag's size is drawn evenly from [least, most].
struct BagSize {
  int64_t least = 0;
  int64_t most = 0;
};

struct QuerySpec {
  // The table and the fields that are the same in every request.
  Query fixed;

  std::optional<int64_t> batch;  // Ids or bags in a request.
  std::optional<BagSize> bag;
  Skew skew;
  double missing = 0;  // The fraction of ids that the table lacks.
  bool weighted = false;
  bool scored = false;
  std::string replay;  // An id log, as FILE[:COLUMN].

  // What the table is made with when it is created; 0 if not stated.
  int64_t rows = 0;
  int64_t dim = 0;
  DType storage = DType::kFloat32;
};

struct Workload {
  std::string name;
  std::vector<QuerySpec> queries;

  // Each table's name once, in order of first use.
  std::vector<std::string> Tables() const;
};

// A setting of a query. It is a key in a workload file and, with dashes for
// underscores, a flag.
struct Field {
  std::string_view name;
  std::string_view value_name;  // Empty for a switch, set by "true" or "false".
  std::string_view help;        // Empty if only files have it.
  // An error says what is wrong with the value without naming the field.
  absl::Status (*set)(std::string_view value, QuerySpec& spec);
};

std::span<const Field> Fields();

// Sets the field of that name. An error names it.
absl::Status SetField(std::string_view name, std::string_view value,
                      QuerySpec& spec);

// Fills in what `spec` implies, or says which of its settings conflict.
absl::Status Complete(QuerySpec& spec);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_WORKLOAD_H_

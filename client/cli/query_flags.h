#ifndef ROWCALL_CLIENT_CLI_QUERY_FLAGS_H_
#define ROWCALL_CLIENT_CLI_QUERY_FLAGS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/lists.h"
#include "flags/command_line.h"
#include "rowcall/lookup.h"

namespace rowcall::cli {

// The flags of a request beside its queries.
void AddRequestFlags(flags::CommandLine& line, Request* request);

void AddMetricFlag(flags::CommandLine& line, Metric* metric);

// Builds the query of `rowcall lookup` from TABLE, IDS and a flag for each
// other field. It owns the lists that the query points to. Create it before the
// command line is parsed.
class QueryFlags {
 public:
  explicit QueryFlags(flags::CommandLine& line);
  QueryFlags(const QueryFlags&) = delete;
  QueryFlags& operator=(const QueryFlags&) = delete;

  // Call once, after parsing. The query borrows from this object.
  absl::StatusOr<Query> Build();

 private:
  void AddBagFlags(flags::CommandLine& line);
  void AddRowFlags(flags::CommandLine& line);
  absl::Status BuildIds();
  absl::Status CheckShapes() const;

  Query query_;
  bool hex_keys_ = false;

  // What the query's spans point to.
  TypedIds ids_;
  std::optional<std::vector<int64_t>> shape_;
  std::optional<std::vector<int64_t>> lengths_;
  std::optional<std::vector<int64_t>> offsets_;
  std::optional<std::vector<int64_t>> indices_;
  std::optional<std::vector<int64_t>> dense_shape_;
  std::optional<std::vector<float>> weights_;
  std::optional<std::vector<float>> vectors_;
  Dims weights_shape_;
  Dims vectors_shape_;
};

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_QUERY_FLAGS_H_

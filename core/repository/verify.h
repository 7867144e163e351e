#ifndef ROWCALL_CORE_REPOSITORY_VERIFY_H_
#define ROWCALL_CORE_REPOSITORY_VERIFY_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/repository/model_folder.h"

namespace rowcall {

// Checks versions of one model against their checksums, for `rowcall verify`
// and for pruning. It remembers its results, so a file that several versions
// share is read only once. Not thread-safe.
class Verifier {
 public:
  explicit Verifier(ModelFolder folder) : folder_(std::move(folder)) {}

  // The first problem with the version, if it has any. Quickest when asked in
  // ascending order.
  absl::Status Verify(uint64_t version);

  int64_t bytes_read() const { return bytes_read_; }

 private:
  absl::Status VerifyTable(const StoredTable& table);
  absl::Status VerifyPart(const Part& part);
  absl::Status ReadPart(const Part& part);

  ModelFolder folder_;
  // Results so far. A key has the file's name and all that its link says about
  // it, since two links may disagree. A layer's result covers its ancestors.
  std::map<std::string, absl::Status> layers_;
  std::map<std::string, absl::Status> parts_;
  int64_t bytes_read_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_VERIFY_H_

#ifndef ROWCALL_NET_SECURITY_TOKEN_FILE_H_
#define ROWCALL_NET_SECURITY_TOKEN_FILE_H_

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"

namespace rowcall {

// The bearer tokens in a file, one a line; blank lines and `#` comments are
// skipped. No message ever shows the file's content. Thread-safe.
class TokenFile {
 public:
  using Tokens = std::vector<std::string>;

  // Fails unless the file holds a token.
  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(std::string path);

  // What the file held at most a second ago; never empty. While the file is
  // unusable, as it is half-way through a rewrite, the last tokens stand.
  std::shared_ptr<const Tokens> Current();

 private:
  explicit TokenFile(std::string path) : path_(std::move(path)) {}

  absl::Status Reload() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string path_;

  Mutex mutex_;
  std::shared_ptr<const Tokens> tokens_ ABSL_GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point fresh_until_ ABSL_GUARDED_BY(mutex_);
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace rowcall

#endif  // ROWCALL_NET_SECURITY_TOKEN_FILE_H_

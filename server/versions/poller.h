#ifndef ROWCALL_SERVER_VERSIONS_POLLER_H_
#define ROWCALL_SERVER_VERSIONS_POLLER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/repository/repository.h"
#include "server/versions/doorbell.h"
#include "server/versions/file_thread.h"

namespace rowcall {

// What is known of a repository. What cannot be read stays as it was.
struct Listing {
  std::string repository_id;  // The first that was read; empty until then.
  std::map<std::string, VersionList> models;
  absl::Status problem;  // With the latest poll.
};

// Lists a repository again and again on a thread of its own. Its methods never
// wait for the file system, and are for one thread.
class Poller {
 public:
  // Rings `bell` when the listing changes.
  Poller(std::string directory, Clock::duration interval,
         std::shared_ptr<Doorbell> bell);
  ~Poller();

  std::shared_ptr<const Listing> listing() const;

  // When the poll that is under way began, if one is.
  std::optional<Clock::time_point> polling_since() const;

  // Says that no version of `model` up to this one need be listed.
  void SetServing(const std::string& model, uint64_t version);

  // Closing a file can hang too, so the polling thread lets go of `pin`.
  void Release(std::shared_ptr<const void> pin);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  FileThread thread_;
};

// Fails unless `directory` is still the repository that has this id.
absl::Status CheckRepositoryId(const std::string& directory,
                               const std::string& id);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_POLLER_H_

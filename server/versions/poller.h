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

// The models and versions of a repository. Anything that a poll fails to read
// keeps its previous value.
struct Listing {
  std::string repository_id;  // The first that was read; empty until then.
  std::map<std::string, VersionList> models;
  absl::Status problem;  // Why the latest poll failed, if it did.
};

// Lists a repository at intervals on a thread of its own, so that a file system
// that hangs cannot stall the VersionManager. Its methods never wait for the
// file system. Not thread-safe.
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

#include "core/tensor/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/assert.h"
#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

// It has a path and no descriptor, since a table can be in more parts than a
// process may have open.
struct Origin {
  std::string path;
  struct stat state;
};

// Finds the file behind a mapped address, so that an error can name a file that
// changed while it was being read.
class Mappings {
 public:
  // Never destroyed, so that a static tensor can outlive main().
  static Mappings& Get() {
    static auto* const mappings = new Mappings;
    return *mappings;
  }

  void Add(const void* start, Origin origin) {
    const MutexLock lock(mutex_);
    const bool added =
        by_start_.emplace(Number(start), std::move(origin)).second;
    ROWCALL_ASSERT(added);
  }

  void Remove(const void* start) {
    const MutexLock lock(mutex_);
    by_start_.erase(Number(start));
  }

  std::optional<Origin> Find(const void* address) {
    const MutexLock lock(mutex_);
    const auto below = by_start_.lower_bound(Number(address));
    if (below == by_start_.end() ||
        std::cmp_greater_equal(Number(address) - below->first,
                               below->second.state.st_size)) {
      return std::nullopt;
    }
    return below->second;
  }

 private:
  static uintptr_t Number(const void* address) {
    return reinterpret_cast<uintptr_t>(address);
  }

  Mutex mutex_;
  std::map<uintptr_t, Origin, std::greater<>> by_start_ ABSL_GUARDED_BY(mutex_);
};

absl::Status Spoiled(const Origin& origin, std::string_view how) {
  return DataLoss(
      "{} {} while it was being read; try again once it is complete, and "
      "replace a file in use by renaming a new one over it",
      Quote(origin.path), how);
}

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return ErrnoError("cannot open " + Quote(path));
  const absl::Cleanup closer = [file] { close(file); };

  struct stat state = {};
  if (fstat(file, &state) != 0) return ErrnoError("cannot read " + Quote(path));
  if (!S_ISREG(state.st_mode)) {
    return InvalidArgument("{} is not a regular file", Quote(path));
  }
  const auto size = static_cast<size_t>(state.st_size);
  if (size == 0) return MappedFile();

  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) return ErrnoError("cannot map " + Quote(path));
  std::shared_ptr<void> owner(start, [size](void* at) {
    Mappings::Get().Remove(at);
    munmap(at, size);
  });
  Mappings::Get().Add(start, {path, state});
  return MappedFile{{static_cast<std::byte*>(start), size}, std::move(owner)};
}

absl::Status CheckUnchanged(const Tensor& view) {
  if (!view.IsMapped() || view.size() == 0) return absl::OkStatus();
  const Origin origin = Mappings::Get().Find(view.data()).value();
  const struct stat& then = origin.state;
  struct stat now = {};
  if (stat(origin.path.c_str(), &now) != 0 || now.st_dev != then.st_dev ||
      now.st_ino != then.st_ino) {
    return absl::OkStatus();
  }
  if (now.st_size < then.st_size) return Spoiled(origin, "was cut short");
  if (now.st_size > then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    return Spoiled(origin, "was written to");
  }
  return absl::OkStatus();
}

std::optional<absl::Status> ExplainBusError(const void* address) {
  const std::optional<Origin> origin = Mappings::Get().Find(address);
  if (!origin) return std::nullopt;
  return Spoiled(*origin, "was cut short, or its storage failed,");
}

}  // namespace rowcall

#include "core/formats/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

absl::Status WriteFileAtomically(
    const std::string& path,
    const std::function<absl::Status(const ByteSink&)>& produce) {
  const std::string context = "cannot write " + Quote(path);
  const std::string partial =
      fmt::format("{}.{:08x}.partial", path, std::random_device()());
  const int file =
      open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return ErrnoError(context);

  absl::Status status = produce([&](std::span<const std::byte> bytes) {
    return WriteAll(file, bytes) ? absl::OkStatus() : ErrnoError(context);
  });
  if (status.ok() &&
      (fsync(file) != 0 || std::rename(partial.c_str(), path.c_str()) != 0)) {
    status = ErrnoError(context);
  }
  close(file);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

bool WriteAll(int file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(written);
  }
  return true;
}

}  // namespace rowcall

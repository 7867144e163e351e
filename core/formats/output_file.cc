#include "core/formats/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

absl::Status WriteFileAtomically(const std::string& path,
                                 const Producer& produce) {
  return WriteFilesAtomically({{{path, produce}}});
}

absl::Status WriteFilesAtomically(
    std::span<const std::pair<std::string, Producer>> files) {
  std::vector<std::string> drafts;
  absl::Cleanup remove_drafts = [&] {
    for (const std::string& draft : drafts) unlink(draft.c_str());
  };
  for (const auto& [path, produce] : files) {
    const std::string context = "cannot write " + Quote(path);
    const std::string draft =
        fmt::format("{}.{:08x}.partial", path, std::random_device()());
    const int file =
        open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) return ErrnoError(context);
    drafts.push_back(draft);
    const absl::Cleanup closer = [file] { close(file); };
    RETURN_IF_ERROR(produce([&](std::span<const std::byte> bytes) {
      return WriteAll(file, bytes) ? absl::OkStatus() : ErrnoError(context);
    }));
    if (fsync(file) != 0) return ErrnoError(context);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (std::rename(drafts[i].c_str(), files[i].first.c_str()) != 0) {
      return ErrnoError("cannot write " + Quote(files[i].first));
    }
  }
  std::move(remove_drafts).Cancel();
  return absl::OkStatus();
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

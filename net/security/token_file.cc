#include "net/security/token_file.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "spdlog/spdlog.h"

namespace rowcall {

absl::StatusOr<std::unique_ptr<TokenFile>> TokenFile::Open(std::string path) {
  std::unique_ptr<TokenFile> file(new TokenFile(std::move(path)));
  const MutexLock lock(file->mutex_);
  RETURN_IF_ERROR(file->Reload());
  return file;
}

std::shared_ptr<const TokenFile::Tokens> TokenFile::Current() {
  const MutexLock lock(mutex_);
  if (std::chrono::steady_clock::now() >= fresh_until_) {
    const absl::Status status = Reload();
    if (!status.ok() && !warned_) {
      spdlog::warn("{}; its earlier tokens stay in use", Message(status));
    }
    warned_ = !status.ok();
  }
  return tokens_;
}

absl::Status TokenFile::Reload() {
  fresh_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  const std::string name = "token file " + Quote(path_);
  std::ifstream file(path_);
  if (!file) return ErrnoError(name);

  Tokens tokens;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    absl::StripAsciiWhitespace(&line);
    if (line.empty() || line.starts_with('#')) continue;
    if (!std::ranges::all_of(line, absl::ascii_isgraph)) {
      return InvalidArgument(
          "{}: line {} is not a token; use printable ASCII without spaces",
          name, number);
    }
    tokens.push_back(line);
  }
  if (file.bad()) return ErrnoError(name);
  if (tokens.empty()) {
    return InvalidArgument("{} holds no token; write one a line", name);
  }
  tokens_ = std::make_shared<const Tokens>(std::move(tokens));
  return absl::OkStatus();
}

}  // namespace rowcall

#include "core/engine/location.h"

#include <filesystem>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

bool Exists(const std::filesystem::path& path) {
  std::error_code error;
  // One that cannot be examined counts, so that opening it says why.
  return std::filesystem::exists(path, error) ||
         error == std::errc::permission_denied;
}

// Takes one location off the front of `list`, and leaves the comma after it.
absl::StatusOr<Location> TakeLocation(std::string_view& list) {
  size_t end = list.size();
  while (end != std::string_view::npos && end > 0 &&
         !Exists(list.substr(0, end))) {
    end = list.find_last_of(":,", end - 1);
  }
  if (end == std::string_view::npos || end == 0) {
    const std::string prefix(list.substr(0, list.find_first_of(":,")));
    return Exists(prefix + ".index")
               ? NeedsConversion("a TensorFlow checkpoint", prefix)
               : NotFound("there is no file {}",
                          Quote(list.substr(0, list.find(','))));
  }
  const std::filesystem::path path = list.substr(0, end);
  if (Exists(path / "saved_model.pb") || Exists(path / "checkpoint")) {
    return NeedsConversion("a TensorFlow model's folder", path.native());
  }
  const std::string_view tensor = list.substr(end, list.find(',', end) - end);
  list.remove_prefix(end + tensor.size());
  return Location{path, std::string(tensor.substr(tensor.empty() ? 0 : 1))};
}

}  // namespace

absl::StatusOr<std::vector<Location>> ParseParts(std::string_view list) {
  for (std::vector<Location> parts;; list.remove_prefix(1)) {
    ASSIGN_OR_RETURN(parts.emplace_back(), TakeLocation(list));
    if (list.empty()) return parts;
  }
}

absl::StatusOr<Location> ParseKeysLocation(std::string_view text) {
  ASSIGN_OR_RETURN(Location location, TakeLocation(text));
  if (text.empty()) return location;
  return InvalidArgument("keys come from one file, but {} follows {}",
                         Quote(text), Quote(location.path));
}

}  // namespace rowcall

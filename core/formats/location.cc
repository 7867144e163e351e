#include "core/formats/location.h"

#include <algorithm>
#include <filesystem>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/reader.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {
namespace {

bool Exists(const std::filesystem::path& path) {
  std::error_code error;
  // One that cannot be examined counts, so that opening it says why.
  return std::filesystem::exists(path, error) ||
         error == std::errc::permission_denied;
}

}  // namespace

absl::Status TakeLocation(std::string_view& list, ReadOptions& options) {
  size_t end = list.size();
  while (end != std::string_view::npos && end > 0 &&
         !Exists(list.substr(0, end))) {
    end = list.find_last_of(":,", end - 1);
  }
  const bool found = end != std::string_view::npos && end > 0;
  options.path = list.substr(0, found ? end : list.find_first_of(":,"));
  const std::filesystem::path path = options.path;
  if (Exists(options.path + ".index") && !found) {
    return NeedsConversion("a TensorFlow checkpoint", options);
  }
  if (!found) {
    return NotFound("there is no file {}",
                    Quote(list.substr(0, list.find(','))));
  }
  if (Exists(path / "saved_model.pb") || Exists(path / "checkpoint")) {
    return NeedsConversion("a TensorFlow model's folder", options);
  }
  list.remove_prefix(end);
  const std::string_view tensor = list.substr(0, list.find(','));
  options.tensor = tensor.substr(std::min<size_t>(tensor.size(), 1));
  list.remove_prefix(tensor.size());
  return absl::OkStatus();
}

absl::StatusOr<Keys> ReadKeysAt(std::string_view location, ReadOptions options,
                                std::optional<int64_t> rows) {
  RETURN_IF_ERROR(TakeLocation(location, options));
  if (!location.empty()) {
    return InvalidArgument("keys come from one file, but {} follows {}",
                           Quote(location), Quote(options.path));
  }
  ASSIGN_OR_RETURN(const Tensor file, Tensor::MapFile(options.path));
  absl::StatusOr<Keys> keys = ReadKeyFile(file, options, rows);
  RETURN_IF_ERROR(CheckUnchanged(file));
  if (!keys.ok()) return Annotate(keys.status(), Quote(options.path));
  return keys;
}

}  // namespace rowcall

#include "core/formats/array.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor/copy.h"

namespace rowcall {
namespace {

std::string List(const std::map<std::string, std::string>& tensors) {
  constexpr size_t kMostListed = 20;
  std::vector<std::pair<std::string, std::string>> listed(tensors.begin(),
                                                          tensors.end());
  // A model has hundreds of tensors, and its embeddings must make the cut.
  std::ranges::sort(listed, {}, [](const auto& tensor) {
    const std::string lower = absl::AsciiStrToLower(tensor.first);
    return std::pair(lower.find("emb") == std::string::npos, tensor.first);
  });
  listed.resize(std::min(listed.size(), kMostListed));
  std::string text;
  for (const auto& [name, note] : listed) {
    text += (text.empty() ? "" : ", ") + Quote(name);
    if (!note.empty()) text += " " + note;
  }
  if (listed.size() < tensors.size()) {
    text += fmt::format(" and {} more", tensors.size() - listed.size());
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> ChooseTensor(
    const std::map<std::string, std::string>& tensors,
    const ReadOptions& options) {
  if (tensors.empty()) return InvalidArgument("it holds no tensors");
  if (!options.tensor.empty()) {
    if (tensors.contains(options.tensor)) return options.tensor;
    return NotFound("it has no tensor {}; it has {}", Quote(options.tensor),
                    List(tensors));
  }
  if (tensors.size() == 1) return tensors.begin()->first;
  if (tensors.contains(options.table)) return options.table;
  return InvalidArgument("it has {} tensors; choose one as FILE:TENSOR from {}",
                         tensors.size(), List(tensors));
}

absl::Status CheckNoTensorNamed(const ReadOptions& options) {
  if (options.tensor.empty()) return absl::OkStatus();
  return InvalidArgument("it holds one array, which has no name; leave out {}",
                         Quote(":" + options.tensor));
}

absl::Status NeedsConversion(std::string_view kind,
                             const ReadOptions& options) {
  return InvalidArgument(
      "it is {}; convert it with `python -m rowcall convert {} "
      "OUT.safetensors`",
      kind, Quote(options.path));
}

void Evictor::Passed(const void* position) {
  constexpr int64_t kStep = int64_t{8} << 20;
  const int64_t end = static_cast<const std::byte*>(position) - file_.data();
  if (end - evicted_ < kStep) return;
  if (const auto behind = file_.Slice(0, evicted_, end); behind.ok()) {
    Evict(*behind);
  }
  evicted_ = end;
}

}  // namespace rowcall

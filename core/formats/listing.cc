#include "core/formats/listing.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/column_names.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

// Greater for a tensor that is more likely a table.
std::tuple<bool, bool, bool, int64_t> Likelihood(const std::string& name,
                                                 const Listed& tensor) {
  const std::string lower = absl::AsciiStrToLower(name);
  const auto has = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return lower.find(word) != std::string::npos;
    });
  };
  const bool matrix = tensor.shape && tensor.shape->size() == 2;
  return {matrix || !tensor.shape, !has({"optim", "exp_avg", "momentum"}),
          has({"emb", "wte", "wpe", "factors", "shared.weight"}),
          matrix ? tensor.shape->front() : 0};
}

std::string List(const Listing& tensors) {
  constexpr size_t kMostListed = 20;
  std::vector<std::pair<decltype(Likelihood("", {})), std::string>> ranked;
  for (const auto& [name, tensor] : tensors) {
    ranked.emplace_back(Likelihood(name, tensor), name);
  }
  std::ranges::stable_sort(ranked, std::greater(),
                           [](const auto& entry) { return entry.first; });
  ranked.resize(std::min(ranked.size(), kMostListed));
  std::string text;
  for (const auto& [likelihood, name] : ranked) {
    text += (text.empty() ? "" : ", ") + Quote(name);
    if (const auto& shape = tensors.at(name).shape) {
      text += " " + FormatShape(*shape);
    }
  }
  if (ranked.size() < tensors.size()) {
    text += fmt::format(" and {} more", tensors.size() - ranked.size());
  }
  return text;
}

bool CouldHoldKeys(std::string_view name, const Listed& tensor, int64_t rows) {
  if (name.ends_with('s')) name.remove_suffix(1);
  const bool named = ClassifyName(name) == KeyName::kId ||
                     name.ends_with("2id") || name.ends_with("vocab");
  if (!tensor.shape) return named;
  const Dims& shape = *tensor.shape;
  // NumPy saves a dict as one pickled object.
  if (shape.empty()) return named && tensor.could_be_keys;
  if (shape.size() > 2 || (shape.size() == 2 && shape[1] != 1)) return false;
  // A table may have rows for padding and for unknown ids.
  constexpr int64_t kSpareRows = 2;
  return named ? shape[0] <= rows && shape[0] >= rows - kSpareRows
               : tensor.could_be_keys && shape[0] == rows;
}

}  // namespace

absl::StatusOr<std::string> ChooseTensor(const Listing& tensors,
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

void WarnOfUnreadKeys(const Listing& others, const Array& table,
                      const ReadOptions& options) {
  if (options.separate_keys || table.keys.type != KeyType::kDense ||
      table.values.rank() == 0) {
    return;
  }
  for (const auto& [name, tensor] : others) {
    if (!CouldHoldKeys(name, tensor, table.values.shape()[0])) continue;
    spdlog::warn("{}: ignoring tensor {}, which could be the keys{}",
                 Quote(options.path), Quote(name),
                 Advise(&Wording::give_keys, options.table));
  }
}

}  // namespace rowcall

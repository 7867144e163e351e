// The lists that `rowcall lookup` and `top` take: `3,1,4`, JSON of any rank, or
// either from `@FILE` (`@-` is stdin), where line breaks separate as commas do.

#ifndef ROWCALL_CLIENT_CLI_LISTS_H_
#define ROWCALL_CLIENT_CLI_LISTS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "flags/values.h"
#include "rowcall/tensor.h"

namespace rowcall::cli {

struct List {
  Dims shape;                      // Empty for a lone item.
  std::vector<std::string> items;  // As text, in row-major order.
  bool all_json_integers = true;
  std::string json_float;  // The first JSON number that is not an integer.
};

// A list of ids, and their form for a query.
class TypedIds {
 public:
  // Call once. Points `ids` or `keys` into this object.
  void View(std::span<const int64_t>& ids,
            std::span<const std::string_view>& keys);

  List list;

 private:
  std::vector<int64_t> ids_;
  std::vector<std::string_view> keys_;
};

// Flags whose values are lists.
flags::Value Ids(List* target);
flags::Value Integers(std::optional<std::vector<int64_t>>* target);
flags::Value Floats(std::optional<std::vector<float>>* target, Dims* shape);

// A line of spaces may be a key, but among numbers it is a blank line.
enum class Items : uint8_t { kIds, kNumbers };
absl::StatusOr<List> ParseList(std::string_view text, Items items);

absl::StatusOr<std::vector<int64_t>> ToIntegers(const List& list);
absl::StatusOr<std::vector<float>> ToFloats(const List& list);

// NaN and the infinities too, which are for the lookup to judge.
absl::StatusOr<double> ParseDouble(std::string_view text);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_LISTS_H_

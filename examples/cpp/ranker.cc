// Ranks candidates for one user with a single request to a cluster that serves
// a float32 table called "items".
//
//   ranker HOST:PORT...

#include <cstdint>
#include <iostream>
#include <numeric>
#include <span>
#include <vector>

#include "rowcall/router.h"

int main(int argc, char** argv) {
  // Connect once and share the router: it is thread-safe.
  const auto router =
      rowcall::Router::Connect({.targets = {argv + 1, argv + argc}});
  if (!router.ok()) {
    std::cerr << router.status() << "\n";
    return 1;
  }

  const std::vector<int64_t> history = {0, 1, 5};
  const std::vector<int64_t> candidates = {3, 4, 7};
  const auto reply = (*router)->Lookup({
      .queries = {{.table = "items",
                   .ids = history,
                   .combiner = rowcall::Combiner::kMean},
                  {.table = "items", .ids = candidates}},
      .timeout = absl::Seconds(5),
  });
  if (!reply.ok()) {
    std::cerr << reply.status() << "\n";
    return 1;
  }

  // Both results come from the same version of the model.
  std::cout << "version " << reply->version << "\n";
  const std::span<const float> user = reply->results[0].values.values<float>();
  std::span<const float> rows = reply->results[1].values.values<float>();
  for (const int64_t candidate : candidates) {
    const float score =
        std::inner_product(user.begin(), user.end(), rows.begin(), 0.0F);
    std::cout << "item " << candidate << " scores " << score << "\n";
    rows = rows.subspan(user.size());
  }
}

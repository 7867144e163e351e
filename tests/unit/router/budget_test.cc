#include "client/router/budget.h"

#include "gtest/gtest.h"

namespace rowcall {
namespace {

// The extra attempts that it allows if each of `calls` wants `wanted`.
int Allowed(Budget& budget, int calls, int wanted) {
  int allowed = 0;
  for (int call = 0; call < calls; ++call) {
    budget.Earn();
    for (int i = 0; i < wanted; ++i) allowed += budget.Spend() ? 1 : 0;
  }
  return allowed;
}

TEST(Budget, AllowsABurstAndThenOnlyItsShare) {
  Budget budget(/*share=*/0.25, /*reserve=*/10);
  EXPECT_EQ(Allowed(budget, 1, 100), 10);
  EXPECT_EQ(Allowed(budget, 1000, 3), 250);
}

TEST(Budget, SavesNoMoreThanItsReserve) {
  Budget budget(/*share=*/0.25, /*reserve=*/10);
  Allowed(budget, 1, 100);
  Allowed(budget, 1000, 0);
  EXPECT_EQ(Allowed(budget, 1, 100), 10);
}

}  // namespace
}  // namespace rowcall

#include "core/base/memory_budget.h"

#include <vector>

#include "core/base/reason.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(MemoryBudget, AReservationGivesItsBytesBack) {
  MemoryBudget budget(800 * kMiB);
  MemoryAccount account(budget, 100 * kMiB, kMiB);
  {
    Reservation first(account);
    ASSERT_THAT(first.Resize(90 * kMiB), IsOk());
    const Reservation moved(std::move(first));
    EXPECT_EQ(budget.used(), 90 * kMiB);
  }
  EXPECT_EQ(budget.used(), 0);
  Reservation a(account), b(account);
  EXPECT_THAT(a.Resize(50 * kMiB), IsOk());
  EXPECT_THAT(b.Resize(50 * kMiB), IsOk());
}

TEST(MemoryBudget, OnlyALoneRequestOrASmallOnePassesItsAccountsBound) {
  MemoryBudget budget(800 * kMiB);
  MemoryAccount account(budget, 100 * kMiB, kMiB);
  Reservation lone(account), other(account);
  EXPECT_THAT(other.Resize(kMiB), IsOk());
  EXPECT_THAT(lone.Resize(600 * kMiB), IsOk());
  EXPECT_EQ(ReasonOf(other.Add(1)), kOverloaded);
  EXPECT_EQ(other.bytes(), kMiB);
  EXPECT_EQ(ReasonOf(lone.Resize(701 * kMiB)), kLimitExceeded);
}

TEST(MemoryBudget, OneOfTwoThatGrowTogetherGetsThrough) {
  MemoryBudget budget(800 * kMiB);
  MemoryAccount account(budget, 100 * kMiB, kMiB);
  Reservation a(account), b(account);
  ASSERT_THAT(a.Resize(50 * kMiB), IsOk());
  ASSERT_THAT(b.Resize(50 * kMiB), IsOk());
  EXPECT_TRUE(IsOverload(a.Add(kMiB)));
  EXPECT_THAT(b.Add(kMiB), IsOk());
}

TEST(MemoryBudget, RequestsOfAnySizeLeaveRoomForSmallerOnes) {
  MemoryBudget budget(800 * kMiB);
  MemoryAccount account(budget);
  std::vector<Reservation> held;
  for (int64_t size = 64 * kMiB; size >= 16384; size /= 64) {
    ASSERT_THAT(held.emplace_back(account).Resize(size), IsOk()) << size;
    while (held.emplace_back(account).Resize(size).ok()) {
    }
    EXPECT_LT(budget.used(), budget.capacity());
  }
}

TEST(MemoryBudget, TablesWaitForTheMemoryThatRequestsAreUsing) {
  MemoryBudget budget(800 * kMiB);
  MemoryAccount account(budget);
  Reservation request(account);
  ASSERT_THAT(request.Resize(300 * kMiB), IsOk());
  EXPECT_FALSE(budget.TrySetTableBytes(512 * kMiB));
  EXPECT_EQ(budget.capacity(), 800 * kMiB);
  request.Force(0);
  EXPECT_TRUE(budget.TrySetTableBytes(512 * kMiB));
  EXPECT_EQ(budget.capacity(), 287 * kMiB);
  EXPECT_THAT(request.Resize(300 * kMiB),
              Fails(absl::StatusCode::kResourceExhausted, "split it"));
}

}  // namespace
}  // namespace rowcall

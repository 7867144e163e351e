#include "core/base/spare_cores.h"

#include <latch>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rowcall {
namespace {

TEST(SpareCores, EachTaskRunsOnceWhoeverElseIsSharing) {
  SpareCores cores(4);
  std::vector<std::jthread> callers;
  callers.reserve(6);
  for (int i = 0; i < 6; ++i) {
    callers.emplace_back([&] {
      for (size_t count = 0; count < 200; ++count) {
        std::vector<int> runs(count);
        cores.Share(count, [&](size_t task) { ++runs[task]; });
        ASSERT_THAT(runs, testing::Each(1));
      }
    });
  }
}

TEST(SpareCores, OneCallerGetsEveryCore) {
  SpareCores cores(3);
  std::latch together(3);
  std::vector<std::thread::id> threads(3);
  cores.Share(3, [&](size_t task) {
    threads[task] = std::this_thread::get_id();
    together.arrive_and_wait();
  });
  EXPECT_THAT(threads, testing::Contains(std::this_thread::get_id()).Times(1));
}

TEST(SpareCores, WithNoneSpareTheCallerDoesItAll) {
  SpareCores cores(2);
  std::latch taken(3);
  std::latch released(1);
  const std::jthread other([&] {
    cores.Share(2, [&](size_t) {
      taken.count_down();
      released.wait();
    });
  });
  taken.arrive_and_wait();
  std::vector<std::thread::id> threads(100);
  cores.Share(threads.size(),
              [&](size_t task) { threads[task] = std::this_thread::get_id(); });
  released.count_down();
  EXPECT_THAT(threads, testing::Each(std::this_thread::get_id()));
}

}  // namespace
}  // namespace rowcall

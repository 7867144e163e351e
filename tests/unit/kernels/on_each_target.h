#ifndef ROWCALL_TESTS_UNIT_KERNELS_ON_EACH_TARGET_H_
#define ROWCALL_TESTS_UNIT_KERNELS_ON_EACH_TARGET_H_

#include <cstdint>
#include <limits>
#include <string>

#include "core/kernels/targets.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace rowcall::kernels {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// A fixture that makes the kernels dispatch to one instruction set.
class OnEachTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

#define ROWCALL_TEST_ON_EACH_TARGET(fixture)                  \
  INSTANTIATE_TEST_SUITE_P(                                   \
      Targets, fixture,                                       \
      testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
      [](const auto& target) {                                \
        return std::string(hwy::TargetName(target.param));    \
      })

}  // namespace rowcall::kernels

#endif  // ROWCALL_TESTS_UNIT_KERNELS_ON_EACH_TARGET_H_

#include "core/base/assert.h"

#include <cstdio>
#include <cstdlib>

namespace rowcall::internal {

const bool kAssertsOn = ROWCALL_ASSERTS;

void AssertFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: invariant broken: %s\n", file, line, condition);
  std::abort();
}

}  // namespace rowcall::internal

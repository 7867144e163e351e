// Invariants, checked in builds that have tests.

#ifndef ROWCALL_CORE_BASE_ASSERT_H_
#define ROWCALL_CORE_BASE_ASSERT_H_

namespace rowcall::internal {

// Only the file that defines this differs from a release's, so tests run the
// objects that ship.
extern const bool kAssertsOn;

[[noreturn]] void AssertFailed(const char* condition, const char* file,
                               int line);

}  // namespace rowcall::internal

// For what only a bug in Rowcall could make false. Input is never asserted.
#define ROWCALL_ASSERT(condition)                                        \
  do {                                                                   \
    if (::rowcall::internal::kAssertsOn && !(condition)) {               \
      ::rowcall::internal::AssertFailed(#condition, __FILE__, __LINE__); \
    }                                                                    \
  } while (false)

#endif  // ROWCALL_CORE_BASE_ASSERT_H_

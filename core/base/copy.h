#ifndef ROWCALL_CORE_BASE_COPY_H_
#define ROWCALL_CORE_BASE_COPY_H_

#include <algorithm>
#include <iterator>

namespace rowcall {

// Copies a contiguous list as one block, and returns the end of the copy.
// GCC 12's std::ranges::copy goes value by value, which for bytes is tens of
// times slower.
template <typename List, typename T>
T* CopyTo(const List& values, T* out) {
  return std::copy_n(std::data(values), std::size(values), out);
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_COPY_H_

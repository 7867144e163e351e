#ifndef ROWCALL_CORE_TENSOR_PAGES_H_
#define ROWCALL_CORE_TENSOR_PAGES_H_

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"

namespace rowcall {

// Owns a block of zeroed memory that comes straight from the kernel. Rows and
// key indexes live in these rather than on the heap for three reasons: a large
// block gets transparent huge pages, which make random reads faster; a page
// costs nothing until it is touched; and destruction returns it all to the
// kernel.
class Pages {
 public:
  static absl::StatusOr<Pages> Allocate(size_t size);

  Pages() = default;
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_TENSOR_PAGES_H_

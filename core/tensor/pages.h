#ifndef ROWCALL_CORE_TENSOR_PAGES_H_
#define ROWCALL_CORE_TENSOR_PAGES_H_

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"

namespace rowcall {

// Zeroed memory straight from the kernel, on transparent huge pages where it
// is large enough. A page costs nothing until it is touched, and all go back
// to the kernel on destruction.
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

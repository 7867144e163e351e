#include "core/tensor/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

absl::StatusOr<Pages> Pages::Allocate(size_t size) {
  Pages pages;
  if (size == 0) return pages;
  if (size > std::numeric_limits<int64_t>::max()) {
    return ResourceExhausted("cannot allocate {} bytes of memory", size);
  }
  // The kernel uses a huge page only for an aligned range, so map enough to
  // slide the start to a boundary, then give back both ends.
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  const auto page = static_cast<size_t>(getpagesize());
  const size_t length = (size + page - 1) / page * page;
  void* mapped = mmap(nullptr, length + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return ResourceExhausted("cannot allocate {} of memory",
                             FormatBytes(static_cast<int64_t>(size)));
  }
  auto* start = static_cast<std::byte*>(mapped);
  if (slack > 0) {
    const size_t before = -reinterpret_cast<uintptr_t>(start) % kHugePage;
    if (before > 0) munmap(start, before);
    start += before;
    munmap(start + length, slack - before);
    madvise(start, length, MADV_HUGEPAGE);  // Small pages work too.
  }
  pages.bytes_ = {start, size};
  return pages;
}

Pages::Pages(Pages&& other) noexcept
    : bytes_(std::exchange(other.bytes_, {})) {}

Pages& Pages::operator=(Pages&& other) noexcept {
  Pages old(std::move(other));
  std::swap(bytes_, old.bytes_);
  return *this;
}

Pages::~Pages() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace rowcall

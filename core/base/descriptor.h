#ifndef ROWCALL_CORE_BASE_DESCRIPTOR_H_
#define ROWCALL_CORE_BASE_DESCRIPTOR_H_

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace rowcall {

// Owns a file descriptor, or holds -1. Closing it leaves `errno` as it was.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.Release()) {}

  ~Descriptor() {
    const int error = errno;
    if (number_ >= 0) close(number_);
    errno = error;
  }

  int get() const { return number_; }
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_DESCRIPTOR_H_

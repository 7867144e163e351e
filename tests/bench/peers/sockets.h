// Blocking TCP with Nagle's algorithm off.

#ifndef ROWCALL_TESTS_BENCH_PEERS_SOCKETS_H_
#define ROWCALL_TESTS_BENCH_PEERS_SOCKETS_H_

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace rowcall::bench {

inline constexpr const char* kLoopback = "127.0.0.1";

// Owns its descriptor.
class Socket {
 public:
  // Reads give up after a minute of silence.
  static absl::StatusOr<Socket> Connect(const std::string& host, int port);
  static absl::StatusOr<Socket> Listen(int port);  // On kLoopback.

  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Socket();

  absl::StatusOr<Socket> Accept() const;
  absl::Status Write(std::span<const char> bytes) const;
  absl::Status Read(std::span<char> bytes) const;  // Fills them.

  int fd() const { return fd_; }

 private:
  explicit Socket(int fd);

  int fd_;
};

}  // namespace rowcall::bench

#endif  // ROWCALL_TESTS_BENCH_PEERS_SOCKETS_H_

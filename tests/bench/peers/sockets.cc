#include "tests/bench/peers/sockets.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/status.h"
#include "core/formats/output_file.h"

namespace rowcall::bench {
namespace {

// Calls connect() or bind().
bool Attach(decltype(connect) attach, int fd, const char* host, int port) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = inet_addr(host);
  return attach(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

Socket::Socket(int fd) : fd_(fd) {
  const int on = 1;
  if (fd >= 0) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Socket::~Socket() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<Socket> Socket::Connect(const std::string& host, int port) {
  Socket result(socket(AF_INET, SOCK_STREAM, 0));
  const timeval patience = {.tv_sec = 60};
  setsockopt(result.fd_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (Attach(connect, result.fd_, host.c_str(), port)) return result;
  return ErrnoError(fmt::format("cannot connect to port {}", port));
}

absl::StatusOr<Socket> Socket::Listen(int port) {
  Socket result(socket(AF_INET, SOCK_STREAM, 0));
  if (Attach(bind, result.fd_, kLoopback, port) &&
      listen(result.fd_, 256) == 0) {
    return result;
  }
  return ErrnoError(fmt::format("cannot listen on port {}", port));
}

absl::StatusOr<Socket> Socket::Accept() const {
  const int fd = accept(fd_, nullptr, nullptr);
  if (fd < 0) return ErrnoError("cannot accept");
  return Socket(fd);
}

absl::Status Socket::Write(std::span<const char> bytes) const {
  if (WriteAll(fd_, std::as_bytes(bytes))) return absl::OkStatus();
  return ErrnoError("cannot send");
}

absl::Status Socket::Read(std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t size = recv(fd_, bytes.data(), bytes.size(), MSG_WAITALL);
    if (size == 0) return Unavailable("the connection was closed");
    if (size < 0) return ErrnoError("cannot receive");
    bytes = bytes.subspan(size);
  }
  return absl::OkStatus();
}

}  // namespace rowcall::bench

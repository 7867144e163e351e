// A request is a count and then that many ids, all uint32. The reply is their
// rows, which the caller reads straight into its result.

#include <thread>
#include <vector>

#include "core/base/status.h"
#include "core/kernels/kernels.h"
#include "tests/bench/peers/caller.h"
#include "tests/bench/peers/servers.h"
#include "tests/bench/peers/sockets.h"

namespace rowcall::bench {
namespace {

template <typename T>
std::span<char> Chars(std::span<T> values) {
  return {reinterpret_cast<char*>(values.data()), values.size_bytes()};
}

absl::Status Answer(const Socket& socket, std::span<const float> table,
                    size_t dim) {
  const RowSlice slice = RowSlice::Whole({.width = dim});
  std::vector<uint32_t> ids;
  std::vector<RowAddress> addresses;
  std::vector<std::byte> rows;
  for (;;) {
    uint32_t count = 0;
    RETURN_IF_ERROR(socket.Read(Chars(std::span(&count, 1))));
    ids.resize(count);
    RETURN_IF_ERROR(socket.Read(Chars(std::span(ids))));
    addresses.resize(count);
    for (size_t i = 0; i < count; ++i) {
      addresses[i] = reinterpret_cast<RowAddress>(&table[ids[i] * dim]);
    }
    rows.resize(count * slice.format.bytes());
    kernels::Gather(addresses, slice, rows.data());
    RETURN_IF_ERROR(socket.Write(Chars(std::span(rows))));
  }
}

}  // namespace

absl::Status ServeTcp(int port, std::span<const float> table, size_t dim) {
  ASSIGN_OR_RETURN(const Socket listener, Socket::Listen(port));
  for (;;) {
    ASSIGN_OR_RETURN(Socket socket, listener.Accept());
    std::thread([=, socket = std::move(socket)] {
      Answer(socket, table, dim).IgnoreError();  // The caller has hung up.
    }).detach();
  }
}

Caller TcpCaller(int port) {
  return [=](Loop& loop, std::span<Call> calls) -> absl::Status {
    ASSIGN_OR_RETURN(const Socket socket, Socket::Connect(kLoopback, port));
    std::vector<uint32_t> request;
    const auto send = [&](const Call& call) {
      const std::span<const int64_t> ids = call.request.queries[0].ids;
      request.assign(1, ids.size());
      request.insert(request.end(), ids.begin(), ids.end());
      return socket.Write(Chars(std::span(request)));
    };
    for (Call& call : calls) {
      if (!loop.Next(call)) return absl::OkStatus();
      RETURN_IF_ERROR(send(call));
    }
    for (size_t turn = 0;; ++turn) {
      Call& call = calls[turn % calls.size()];
      RETURN_IF_ERROR(socket.Read(Chars(std::span(call.out))));
      loop.Done(call);
      if (!loop.Next(call)) return absl::OkStatus();
      RETURN_IF_ERROR(send(call));
    }
  };
}

}  // namespace rowcall::bench

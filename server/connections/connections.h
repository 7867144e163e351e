#ifndef ROWCALL_SERVER_CONNECTIONS_CONNECTIONS_H_
#define ROWCALL_SERVER_CONNECTIONS_CONNECTIONS_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/base/memory_budget.h"

namespace rowcall {

// Who is at the other end of a connection. When connections or memory run out,
// the earlier kinds are refused first.
enum class Caller : uint8_t {
  kStranger,  // Has no token, or only checks health.
  kClient,
  kRouter
};

// Fewer bytes than this could be pings, and are no sign of progress.
inline constexpr int64_t kHeadwayBytes = int64_t{64} << 10;

// Limits the connections to one port, and the memory that gRPC holds for them.
//
// gRPC buffers a whole message, of any size, before it shows any of it. So this
// class asks the kernel how many bytes each connection has brought, subtracts
// the messages that were delivered, and reserves memory for the rest and for
// the RPCs that are waiting. Where that fails, it refuses the messages that are
// still arriving, or closes the connection.
//
// A direct connection is treated as if it had one RPC.
//
// The Listener's thread calls its methods. Each RPC has a Visit, on any thread.
class Connections {
  struct Connection;

 public:
  struct Options {
    int64_t max_request_bytes = 0;
    int64_t max_bytes_in_flight = 0;
    bool tls = false;
    // A transfer in either direction has stalled if it moves fewer than
    // kHeadwayBytes in this time.
    Clock::duration patience{};
    // The port's share of what the process allows for connections.
    double share = 1;
  };

  // Registers one RPC with its connection, for as long as the RPC lasts. The
  // RPC calls StartReading() and FinishReading() around each read, and gives
  // the read up if there is a refusal(). For one thread at a time.
  class Visit {
   public:
    // `peer` is as WatchedSocket::peer(). `wake` is called, on another thread,
    // when there is a refusal().
    Visit(Connections& connections, const std::string& peer, Caller caller,
          int64_t header_bytes, std::function<void()> wake);
    Visit(const Visit&) = delete;
    ~Visit();

    void StartReading();
    void FinishReading(int64_t bytes);

    // Why the message that is being read must be given up, if it must.
    absl::Status refusal() const;

    // Whether the connection is still making progress in that direction,
    // however slowly.
    bool IsSendingRequests(Clock::time_point now) const;
    bool IsTakingReplies(Clock::time_point now) const;

   private:
    friend class Connections;

    enum class Read : uint8_t { kNone, kNew, kLong, kRefused };

    // The server has its request, and admission accounts for it.
    bool IsBeingServed() const {
      return caller_ != Caller::kStranger && read_ == Read::kNone;
    }

    const Clock::duration patience_;
    const Caller caller_;
    const std::function<void()> wake_;
    std::shared_ptr<Connection> connection_;  // Null if it has closed.

    // The connection's lock guards these. Most RPCs and reads come and go
    // between two inspections; only those that span two count.
    bool inspected_ = false;
    Read read_ = Read::kNone;
    absl::Status refusal_;
    Reservation refused_bytes_;  // gRPC frees them only when the RPC is over.
  };

  Connections(const Options& options, MemoryBudget& budget);
  ~Connections();

  Clock::duration patience() const { return options_.patience; }
  bool empty() const { return by_peer_.empty(); }

  // Returns whether another connection may be accepted. At the limit, it closes
  // the one that is least in use, unless all are busy or new.
  bool MakeRoom();

  // Returns whether the socket, which stays its caller's, is fit to serve.
  bool Add(int socket);

  // Forgets the connections that have closed, and accounts for the others.
  void Inspect();

 private:
  int64_t Limit() const;
  void Reserve(Connection& connection);
  Connection& LargestRival(Connection& connection, Caller caller) const;
  void Remove(const std::string& peer);

  const Options options_;
  const int64_t connection_bytes_;  // What gRPC keeps for an idle one.
  MemoryBudget& budget_;
  MemoryAccount unrefusable_;
  std::array<MemoryAccount, 3> accounts_;  // By Caller.
  Clock::time_point next_warning_;

  // Visits lock this to read `by_peer_`. The Listener's thread is the only
  // writer, so it locks only to write.
  std::shared_mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Connection>> by_peer_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_CONNECTIONS_CONNECTIONS_H_

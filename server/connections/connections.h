#ifndef ROWCALL_SERVER_CONNECTIONS_CONNECTIONS_H_
#define ROWCALL_SERVER_CONNECTIONS_CONNECTIONS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/base/memory_budget.h"

namespace rowcall {

// The connections to one port, and the memory that gRPC holds for them.
//
// gRPC buffers a whole message, of any size, before it shows any of it. So this
// class asks the kernel how many bytes each connection has brought, subtracts
// the messages that were delivered, and reserves memory for the rest. Where
// that fails, it refuses the messages that are still arriving.
//
// One thread calls its methods. Visits may be on any.
class Connections {
  struct Connection;

 public:
  struct Options {
    int64_t max_request_bytes = 0;
    int64_t max_bytes_in_flight = 0;
    // Bytes that make no headway for this long, either way, have stopped.
    Clock::duration patience{};
    // The port's share of the process's file descriptors.
    double descriptors = 0;
  };

  // One RPC's use of its connection. For one thread at a time.
  class Visit {
   public:
    // `peer` is as gRPC gives it. `wake` is called, on another thread, when
    // there is a refusal(). An `authorized` caller's connection may bring large
    // messages, and is the last to be closed for room.
    Visit(Connections& connections, std::string_view peer, bool authorized,
          std::function<void()> wake);
    Visit(const Visit&) = delete;
    ~Visit();

    void StartReading();
    void FinishReading(int64_t bytes);

    // Why the message that is being read must be given up, if it must.
    absl::Status refusal() const;

    // Whether the caller has lately been taking replies, however slowly.
    bool IsTakingReplies(Clock::time_point now) const;

   private:
    friend class Connections;

    const Clock::duration patience_;
    std::shared_ptr<Connection> connection_;  // Null if it has closed.
    const bool authorized_;
    const std::function<void()> wake_;

    // The connection's lock guards these.
    enum class Read : uint8_t { kNone, kNew, kSeen, kRefused };
    Read read_ = Read::kNone;
    absl::Status refusal_;
  };

  Connections(const Options& options, MemoryBudget& budget);
  ~Connections();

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
  // These need the connection's lock.
  void Account(Connection& connection, int64_t arrived, Clock::time_point now);
  static void Refuse(Connection& connection, const absl::Status& why);

  void Reserve(Connection& connection);
  void Remove(const std::string& peer);

  const Options options_;
  MemoryBudget& budget_;
  MemoryAccount account_;
  Clock::time_point next_warning_;

  // Only Visits take it to read, and only this class's thread to write.
  std::shared_mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Connection>> by_peer_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_CONNECTIONS_CONNECTIONS_H_

#include "server/connections/connections.h"

#include <sys/resource.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/assert.h"
#include "core/base/mutex.h"
#include "core/base/reason.h"
#include "server/connections/sockets.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

// What gRPC keeps for an open RPC. A connection may always have one waiting.
constexpr int64_t kVisitBytes = int64_t{24} << 10;
// What the connections of all strangers may hold, beyond being open.
constexpr int64_t kAllStrangersBytes = int64_t{8} << 20;

// Bytes that are in no message yet can wait in the socket, and in the windows
// of HTTP/2. A caller who is not authorised has no use for large ones.
constexpr int64_t kSlackBytes = int64_t{8} << 20;
constexpr int64_t kStrangersBytes = int64_t{1} << 20;

// A connection is not closed for room so soon after it was last used.
constexpr milliseconds kStrangersGrace{250};
constexpr milliseconds kGrace{2000};

// A message's bytes on the wire, with the framing of HTTP/2 and TLS.
// If this were too low, the difference would add up as if it were held.
int64_t WithFraming(int64_t bytes) { return bytes + bytes / 128 + 512; }

// When a count of bytes last rose by kHeadwayBytes.
struct Headway {
  void Note(int64_t bytes, Clock::time_point now) {
    if (bytes - mark >= kHeadwayBytes) *this = {bytes, now};
  }

  int64_t mark = 0;
  Clock::time_point last;
};

}  // namespace

struct Connections::Connection {
  Connection(WatchedSocket watched, MemoryAccount& unrefusable,
             MemoryAccount& strangers)
      : socket(std::move(watched)),
        idle_memory(unrefusable),
        memory(strangers) {}

  int64_t held() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return std::max<int64_t>(arrived - settled, 0);
  }
  int64_t MemoryNeeded() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return kVisitBytes * waiting + held();
  }

  // Updates the counts below, given the bytes that have been `received` so far,
  // and refuses messages that are too large or have stopped arriving.
  void Account(const Options& options, int64_t received, Clock::time_point now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void Refuse(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  const WatchedSocket socket;
  Reservation idle_memory;

  Mutex mutex;
  absl::flat_hash_set<Visit*> visits ABSL_GUARDED_BY(mutex);
  // The highest kind so far.
  Caller caller ABSL_GUARDED_BY(mutex) = Caller::kStranger;
  Clock::time_point last_used ABSL_GUARDED_BY(mutex) = Clock::now();

  // In the account of `memory_of`, for MemoryNeeded().
  std::optional<Reservation> memory ABSL_GUARDED_BY(mutex);
  Caller memory_of ABSL_GUARDED_BY(mutex) = Caller::kStranger;

  // As of the last inspection. `waiting` counts the visits that are not being
  // served.
  int64_t waiting ABSL_GUARDED_BY(mutex) = 0;
  int64_t long_reads ABSL_GUARDED_BY(mutex) = 0;
  int64_t arrived ABSL_GUARDED_BY(mutex) = 0;  // Bytes so far.
  Headway receiving ABSL_GUARDED_BY(mutex);
  Headway replying ABSL_GUARDED_BY(mutex);

  // How many of the bytes that have arrived gRPC no longer holds.
  int64_t settled ABSL_GUARDED_BY(mutex) = 0;
};

Connections::Visit::Visit(Connections& connections, const std::string& peer,
                          Caller caller, int64_t header_bytes,
                          std::function<void()> wake)
    : patience_(connections.options_.patience),
      caller_(caller),
      wake_(std::move(wake)),
      refused_bytes_(connections.unrefusable_) {
  {
    const std::shared_lock lock(connections.mutex_);
    const auto found = connections.by_peer_.find(peer);
    if (found == connections.by_peer_.end()) return;
    connection_ = found->second;
  }
  const MutexLock lock(connection_->mutex);
  connection_->visits.insert(this);
  connection_->caller = std::max(connection_->caller, caller);
  connection_->settled += header_bytes;
}

Connections::Visit::~Visit() {
  if (!connection_) return;
  const MutexLock lock(connection_->mutex);
  ROWCALL_ASSERT(read_ == Read::kNone);
  connection_->visits.erase(this);
}

void Connections::Visit::StartReading() {
  if (!connection_) return;
  const MutexLock lock(connection_->mutex);
  ROWCALL_ASSERT(read_ == Read::kNone);
  read_ = Read::kNew;
}

void Connections::Visit::FinishReading(int64_t bytes) {
  if (!connection_) return;
  Connection& connection = *connection_;
  const MutexLock lock(connection.mutex);
  read_ = Read::kNone;
  refusal_ = absl::OkStatus();
  // The message was whole before its refusal took effect.
  if (bytes > 0) refused_bytes_.Force(0);
  connection.settled += WithFraming(bytes);
  if (caller_ != Caller::kStranger) connection.last_used = Clock::now();
  // The message is its RPC's to account for now.
  connection.memory->Force(
      std::min(connection.memory->bytes(), connection.MemoryNeeded()));
}

absl::Status Connections::Visit::refusal() const {
  if (!connection_) return absl::OkStatus();
  const MutexLock lock(connection_->mutex);
  return refusal_;
}

bool Connections::Visit::IsSendingRequests(Clock::time_point now) const {
  if (!connection_) return false;
  const MutexLock lock(connection_->mutex);
  return now < connection_->receiving.last + patience_;
}

bool Connections::Visit::IsTakingReplies(Clock::time_point now) const {
  if (!connection_) return false;
  const MutexLock lock(connection_->mutex);
  return now < connection_->replying.last + patience_;
}

// Refusing a router's message ends its stream and all the calls on it, so only
// the budget itself bounds routers.
Connections::Connections(const Options& options, MemoryBudget& budget)
    : options_(options),
      connection_bytes_(int64_t{options.tls ? 96 : 32} << 10),
      budget_(budget),
      unrefusable_(budget),
      accounts_{MemoryAccount(budget, kAllStrangersBytes, kVisitBytes),
                MemoryAccount(budget, options.max_bytes_in_flight, kVisitBytes),
                MemoryAccount(budget)} {}

Connections::~Connections() = default;

// The other descriptors are for peers, files and metrics.
int64_t Connections::Limit() const {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const int64_t by_memory = budget_.capacity() / 3 / connection_bytes_;
  return options_.share *
         std::min<double>(static_cast<double>(files.rlim_cur) * 2 / 3,
                          by_memory);
}

bool Connections::MakeRoom() {
  const int64_t limit = Limit();
  if (std::cmp_less(by_peer_.size(), limit)) return true;
  const Clock::time_point now = Clock::now();
  if (now >= next_warning_) {
    next_warning_ = now + std::chrono::minutes(1);
    spdlog::warn(
        "{} connections are all that the memory and the limit on open files "
        "allow; idle ones are closed to make room",
        limit);
  }

  const Connection* idlest = nullptr;
  std::tuple<Caller, Clock::time_point> least;
  for (const auto& [peer, connection] : by_peer_) {
    const MutexLock lock(connection->mutex);
    const bool busy = connection->caller == Caller::kStranger
                          ? now < connection->last_used + kStrangersGrace
                          : now < std::max(connection->last_used,
                                           connection->receiving.last) +
                                        kGrace ||
                                std::ranges::any_of(connection->visits,
                                                    &Visit::IsBeingServed);
    const std::tuple rank{connection->caller, connection->last_used};
    if (!busy && (idlest == nullptr || rank < least)) {
      idlest = connection.get();
      least = rank;
    }
  }
  if (idlest == nullptr) return false;
  idlest->socket.Shutdown();
  Remove(std::string(idlest->socket.peer()));
  return true;
}

bool Connections::Add(int socket) {
  std::optional<WatchedSocket> watched = WatchedSocket::Create(socket);
  if (!watched) return false;
  // RPCs could not be told apart on two connections from one address and port.
  if (const auto twin = by_peer_.find(watched->peer());
      twin != by_peer_.end() && twin->second->socket.descriptor() != socket &&
      twin->second->socket.traffic()) {
    return false;
  }
  auto connection = std::make_shared<Connection>(
      *std::move(watched), unrefusable_,
      accounts_[static_cast<int>(Caller::kStranger)]);
  connection->idle_memory.Force(connection_bytes_);
  const std::scoped_lock lock(mutex_);
  by_peer_[connection->socket.peer()] = connection;
  return true;
}

void Connections::Remove(const std::string& peer) {
  const std::scoped_lock lock(mutex_);
  by_peer_.erase(peer);
}

void Connections::Inspect() {
  const Clock::time_point now = Clock::now();
  std::vector<std::string> closed;
  std::vector<Connection*> grown;
  for (const auto& [peer, connection] : by_peer_) {
    const auto traffic = connection->socket.traffic();
    if (!traffic) {
      closed.push_back(peer);
      continue;
    }
    const MutexLock lock(connection->mutex);
    connection->replying.Note(traffic->delivered, now);
    connection->receiving.Note(traffic->received, now);
    connection->Account(options_, traffic->received, now);
    if (std::exchange(connection->memory_of, connection->caller) !=
        connection->caller) {
      connection->memory.emplace(
          accounts_[static_cast<int>(connection->caller)]);
    }
    if (connection->MemoryNeeded() >
        std::max(connection->memory->bytes(), kVisitBytes)) {
      grown.push_back(connection.get());
    } else {
      connection->memory->Force(connection->MemoryNeeded());
    }
  }
  for (const std::string& peer : closed) Remove(peer);
  for (Connection* connection : grown) Reserve(*connection);

  for (const auto& [peer, connection] : by_peer_) {
    const MutexLock lock(connection->mutex);
    for (Visit* visit : connection->visits) {
      visit->inspected_ = true;
      if (visit->read_ == Visit::Read::kNew) visit->read_ = Visit::Read::kLong;
    }
  }
}

void Connections::Connection::Account(const Options& options, int64_t received,
                                      Clock::time_point now) {
  int64_t new_reads = 0;
  waiting = long_reads = 0;
  for (const Visit* visit : visits) {
    waiting += visit->inspected_ && !visit->IsBeingServed();
    long_reads += visit->read_ == Visit::Read::kLong;
    new_reads += visit->read_ == Visit::Read::kNew;
  }
  // What came before the oldest read began was framing, or has been dropped.
  if (long_reads == 0) {
    settled = std::max(settled, new_reads > 0 ? arrived : received);
  }
  settled = std::min(settled, received);
  arrived = received;

  if (caller == Caller::kStranger &&
      waiting * kVisitBytes > kAllStrangersBytes) {
    socket.Shutdown();
  }
  if (long_reads == 0) return;
  if (caller == Caller::kStranger && held() > kStrangersBytes) {
    Refuse(
        ResourceExhausted("the message is far above the limit for a health "
                          "check"));
  } else if (held() >
             (long_reads + new_reads) * WithFraming(options.max_request_bytes) +
                 kSlackBytes) {
    Refuse(
        ResourceExhausted("the message is above the limit of {} bytes "
                          "(--max-request-bytes); split the request",
                          options.max_request_bytes));
  } else if (held() > 4 * kHeadwayBytes &&
             now > receiving.last + options.patience) {
    Refuse(DeadlineExceeded("the message stopped arriving (--write-timeout)"));
  }
}

// Where memory runs out, the connection that holds the most gives way.
void Connections::Reserve(Connection& connection) {
  while (true) {
    absl::Status status;
    Caller caller = Caller::kStranger;
    {
      const MutexLock lock(connection.mutex);
      status = connection.memory->Resize(connection.MemoryNeeded());
      if (status.ok()) return;
      if (!IsOverload(status) && connection.long_reads > 1) {
        status = Overloaded(
            "{} messages that are arriving together are above the limit that "
            "the tables leave for requests",
            connection.long_reads);
      }
      caller = connection.memory_of;
    }

    // No other's refusal would help a message that is too large by itself.
    Connection& loser =
        IsOverload(status) ? LargestRival(connection, caller) : connection;
    const MutexLock lock(loser.mutex);
    // A message can be refused. Strangers' RPCs pass no admission, and if
    // their answers are not being taken, only closing the connection ends them.
    const auto strangers =
        std::ranges::count(loser.visits, Caller::kStranger, &Visit::caller_);
    if (strangers > 1 && kVisitBytes * strangers > loser.held()) {
      loser.socket.Shutdown();
    } else {
      loser.Refuse(status);
    }
    // Until the next inspection shows what it still holds.
    loser.waiting = 0;
    loser.memory->Force(loser.held());
    if (&loser == &connection || loser.held() > 0) return;
  }
}

// Among those of its own kind of caller, but clients give way to routers.
Connections::Connection& Connections::LargestRival(Connection& connection,
                                                   Caller caller) const {
  Connection* largest = &connection;
  int64_t most = kVisitBytes;
  for (const auto& [peer, other] : by_peer_) {
    const MutexLock lock(other->mutex);
    const bool rival =
        other->memory_of == caller ||
        (caller == Caller::kRouter && other->memory_of == Caller::kClient);
    if (rival && other->MemoryNeeded() > most) {
      largest = other.get();
      most = other->MemoryNeeded();
    }
  }
  return *largest;
}

// A read that is new since the last inspection is most likely a small one.
void Connections::Connection::Refuse(const absl::Status& why) {
  if (long_reads == 0) return;
  const int64_t share = held() / long_reads;
  for (Visit* visit : visits) {
    if (visit->read_ != Visit::Read::kLong) continue;
    visit->read_ = Visit::Read::kRefused;
    visit->refusal_ = why;
    visit->refused_bytes_.Force(share);
    visit->wake_();
    settled = arrived;
  }
  long_reads = 0;
}

}  // namespace rowcall

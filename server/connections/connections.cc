#include "server/connections/connections.h"

#include <sys/resource.h>

#include <algorithm>
#include <cassert>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/reason.h"
#include "server/connections/sockets.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

// What gRPC keeps for an idle connection with TLS, and for an open RPC.
constexpr int64_t kConnectionBytes = int64_t{96} << 10;
constexpr int64_t kVisitBytes = int64_t{24} << 10;
// A connection that holds less is never refused for another's sake.
constexpr int64_t kModestBytes = int64_t{256} << 10;

// Bytes that are in no message yet can wait in the socket, and in the windows
// of HTTP/2. A caller who is not authorised has no use for large ones.
constexpr int64_t kSlackBytes = int64_t{8} << 20;
constexpr int64_t kStrangersBytes = int64_t{1} << 20;

// A connection is not closed for room so soon after it was last used.
constexpr milliseconds kStrangersGrace{250};
constexpr milliseconds kGrace{2000};

// A message's bytes on the wire, with headers and the framing of HTTP/2 and
// TLS. If this were too low, the difference would add up as if it were held.
int64_t WithFraming(int64_t bytes) { return bytes + bytes / 128 + 512; }

// When a count of bytes last rose by more than pings would make it.
struct Headway {
  void Note(int64_t bytes, Clock::time_point now) {
    if (bytes - mark >= int64_t{64} << 10) *this = {bytes, now};
  }

  int64_t mark = 0;
  Clock::time_point last;
};

}  // namespace

struct Connections::Connection {
  Connection(WatchedSocket watched, MemoryAccount& account)
      : socket(std::move(watched)), memory(account) {}

  int64_t held() const { return std::max<int64_t>(arrived - settled, 0); }

  // A held byte counts twice, since its message will be copied into one piece.
  int64_t MemoryNeeded() const {
    return kConnectionBytes + kVisitBytes * reads + 2 * held();
  }

  bool HasLongRead() const {
    return std::ranges::any_of(visits, [](const Visit* visit) {
      return visit->read_ == Visit::Read::kSeen;
    });
  }

  const WatchedSocket socket;

  std::mutex mutex;  // Guards the rest.
  Reservation memory;
  absl::flat_hash_set<Visit*> visits;
  int64_t reads = 0;  // Visits that wait for a message.
  bool authorized = false;
  Clock::time_point last_used = Clock::now();

  int64_t arrived = 0;  // Bytes so far, as of the last inspection.
  int64_t settled = 0;  // Those that gRPC is taken to hold no longer.
  Headway receiving;
  Headway replying;
};

Connections::Visit::Visit(Connections& connections, std::string_view peer,
                          bool authorized, std::function<void()> wake)
    : patience_(connections.options_.patience),
      authorized_(authorized),
      wake_(std::move(wake)) {
  {
    const std::string address = PeerFromUri(peer);
    const std::shared_lock lock(connections.mutex_);
    const auto found = connections.by_peer_.find(address);
    if (found == connections.by_peer_.end()) return;
    connection_ = found->second;
  }
  const std::scoped_lock lock(connection_->mutex);
  connection_->visits.insert(this);
  connection_->authorized |= authorized;
}

Connections::Visit::~Visit() {
  if (!connection_) return;
  const std::scoped_lock lock(connection_->mutex);
  assert(read_ == Read::kNone);
  connection_->visits.erase(this);
}

void Connections::Visit::StartReading() {
  if (!connection_) return;
  const std::scoped_lock lock(connection_->mutex);
  assert(read_ == Read::kNone);
  read_ = Read::kNew;
  ++connection_->reads;
}

void Connections::Visit::FinishReading(int64_t bytes) {
  if (!connection_) return;
  Connection& connection = *connection_;
  const std::scoped_lock lock(connection.mutex);
  if (std::exchange(read_, Read::kNone) != Read::kRefused) --connection.reads;
  refusal_ = absl::OkStatus();
  connection.settled += WithFraming(bytes);
  if (authorized_) connection.last_used = Clock::now();
  // The message is its RPC's to account for now.
  connection.memory.Force(
      std::min(connection.memory.bytes(), connection.MemoryNeeded()));
}

absl::Status Connections::Visit::refusal() const {
  if (!connection_) return absl::OkStatus();
  const std::scoped_lock lock(connection_->mutex);
  return refusal_;
}

bool Connections::Visit::IsTakingReplies(Clock::time_point now) const {
  if (!connection_) return false;
  const std::scoped_lock lock(connection_->mutex);
  return now < connection_->replying.last + patience_;
}

Connections::Connections(const Options& options, MemoryBudget& budget)
    : options_(options),
      budget_(budget),
      account_(budget, 2 * std::min(options.max_bytes_in_flight, kUnbounded),
               kModestBytes) {}

Connections::~Connections() = default;

int64_t Connections::Limit() const {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<double>(
      static_cast<double>(files.rlim_cur) * options_.descriptors,
      budget_.capacity() / 3 / kConnectionBytes);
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
  std::tuple<bool, Clock::time_point> least;
  for (const auto& [peer, connection] : by_peer_) {
    const std::scoped_lock lock(connection->mutex);
    const bool busy =
        now - connection->last_used <
            (connection->authorized ? kGrace : kStrangersGrace) ||
        std::ranges::any_of(
            connection->visits,
            [](const Visit* visit) {
              return visit->authorized_ && visit->read_ == Visit::Read::kNone;
            });
    const std::tuple rank{connection->authorized, connection->last_used};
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
  auto connection = std::make_shared<Connection>(*std::move(watched), account_);
  connection->memory.Force(connection->MemoryNeeded());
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
    const std::scoped_lock lock(connection->mutex);
    connection->replying.Note(traffic->delivered, now);
    Account(*connection, traffic->received, now);
    if (connection->MemoryNeeded() > connection->memory.bytes()) {
      grown.push_back(connection.get());
    } else {
      connection->memory.Force(connection->MemoryNeeded());
    }
  }
  for (Connection* connection : grown) Reserve(*connection);
  for (const std::string& peer : closed) Remove(peer);

  for (const auto& [peer, connection] : by_peer_) {
    const std::scoped_lock lock(connection->mutex);
    for (Visit* visit : connection->visits) {
      if (visit->read_ == Visit::Read::kNew) visit->read_ = Visit::Read::kSeen;
    }
  }
}

void Connections::Account(Connection& connection, int64_t arrived,
                          Clock::time_point now) {
  // What came before the oldest read began was framing, or has been dropped.
  const bool has_long_read = connection.HasLongRead();
  if (!has_long_read) {
    connection.settled = std::max(connection.settled, connection.arrived);
  }
  connection.settled =
      connection.reads == 0 ? arrived : std::min(connection.settled, arrived);
  connection.arrived = arrived;
  connection.receiving.Note(arrived, now);
  if (!has_long_read) return;

  if (!connection.authorized && connection.held() > kStrangersBytes) {
    Refuse(connection,
           ResourceExhausted("the message is above the limit of {} bytes for "
                             "health checks",
                             kStrangersBytes));
  } else if (connection.held() >
             connection.reads * WithFraming(options_.max_request_bytes) +
                 kSlackBytes) {
    Refuse(connection,
           ResourceExhausted("the message is above the limit of {} bytes "
                             "(--max-request-bytes); split the request",
                             options_.max_request_bytes));
  } else if (connection.held() > kModestBytes &&
             now > connection.receiving.last + options_.patience) {
    Refuse(connection,
           DeadlineExceeded("the message stopped arriving (--write-timeout)"));
  }
}

// Where memory runs out, the largest holder gives way, and strangers first.
void Connections::Reserve(Connection& connection) {
  while (true) {
    absl::Status status;
    {
      const std::scoped_lock lock(connection.mutex);
      status = connection.memory.Resize(connection.MemoryNeeded());
    }
    if (status.ok()) return;

    Connection* largest = nullptr;
    std::tuple<bool, int64_t> most;
    for (const auto& [peer, other] : by_peer_) {
      // No other's refusal would help a message that is too large by itself.
      if (other.get() != &connection && !IsOverload(status)) continue;
      const std::scoped_lock lock(other->mutex);
      const std::tuple rank{!other->authorized, other->MemoryNeeded()};
      if (other->MemoryNeeded() > kModestBytes && other->HasLongRead() &&
          (largest == nullptr || rank > most)) {
        largest = other.get();
        most = rank;
      }
    }
    if (largest != nullptr) {
      const std::scoped_lock lock(largest->mutex);
      Refuse(*largest, status);
    }
    if (largest == nullptr || largest == &connection) break;
  }
  const std::scoped_lock lock(connection.mutex);
  connection.memory.Force(connection.MemoryNeeded());
}

// A read that is new since the last inspection is most likely a small one.
void Connections::Refuse(Connection& connection, const absl::Status& why) {
  for (Visit* visit : connection.visits) {
    if (visit->read_ != Visit::Read::kSeen) continue;
    visit->read_ = Visit::Read::kRefused;
    visit->refusal_ = why;
    --connection.reads;
    visit->wake_();
  }
  connection.settled = connection.arrived;
  connection.memory.Force(connection.MemoryNeeded());
}

}  // namespace rowcall

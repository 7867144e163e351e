#include "tests/unit/simulation/fake_network.h"

#include <optional>
#include <tuple>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "tests/unit/tables.h"

namespace rowcall::simulation {
namespace {

using Bytes = std::shared_ptr<const std::vector<std::byte>>;

Bytes Flatten(const codec::Message& message) {
  auto bytes = std::make_shared<std::vector<std::byte>>();
  message.Visit([&](Piece piece) {
    bytes->insert(bytes->end(), piece.begin(), piece.end());
  });
  return bytes;
}

std::shared_ptr<const Snapshot> SnapshotOf(const Placement& placement,
                                           uint64_t version) {
  static std::map<std::tuple<int, int, uint64_t>,
                  std::shared_ptr<const Snapshot>>
      made;
  auto& known = made[{placement.layout.shards, placement.shard, version}];
  if (known) return known;
  Snapshot snapshot = *Must(LoadSnapshot(
      {{"t", CountingTable(kRows, kWidth, ValueOf(version, 0, 0))}},
      placement));
  ModelInfo model = *snapshot.model;
  model.version = version;
  snapshot.model = std::make_shared<ModelInfo>(model);
  return known = std::make_shared<Snapshot>(snapshot);
}

}  // namespace

// Both ends of one stream. Each way, messages keep their order and take a
// random time.
class Connection final : public Stream,
                         public std::enable_shared_from_this<Connection> {
 public:
  Connection(FakeServer& server, FakeTransport& transport, Listener& listener)
      : world_(server.world_),
        server_(server),
        transport_(transport),
        listener_(&listener) {}

  void Connect() {
    Travel(to_server_, [this] {
      if (world_.now() < server_.down_until_)
        return Close(Unavailable("refused"));
      session_.emplace(ShardContext{*server_.catalog_,
                                    {},
                                    1 << 20,
                                    server_.admission_,
                                    server_.messages_,
                                    server_});
      server_.connections_.push_back(shared_from_this());
      SignalWritable();
    });
  }

  bool Write(codec::Message message) override {
    EXPECT_TRUE(std::exchange(writable_, false));
    Travel(to_server_, [this, bytes = Flatten(message)] {
      requests_.push_back(bytes);
      Work();
    });
    Listen();
    // As the direct transport mostly does, and gRPC never.
    writable_ = world_.Between(0, 1) == 1;
    if (!writable_) SignalWritable();
    return writable_;
  }

  std::string_view transport() const override { return "fake"; }

  void Listen() override {
    EXPECT_NE(listener_, nullptr);
    paused_ = false;
    Deliver();
  }

  void Abandon() override {
    EXPECT_NE(std::exchange(listener_, nullptr), nullptr);
    Travel(to_server_, [this] { session_.reset(); });
  }

  // The rest is the server's end.

  void Close(const absl::Status& why) {
    session_.reset();
    Send(why);
  }

  bool open() const { return session_.has_value(); }

  void Work() {
    if (world_.now() < server_.frozen_until_) return;
    for (; open() && !requests_.empty() && session_->has_room();
         requests_.pop_front()) {
      ASSERT_THAT(session_->Take(Must(session_->Read(*requests_.front()))),
                  IsOk());
    }
    if (!open() || sending_) return;
    std::optional<codec::Message> response = session_->Respond();
    if (!response) return;
    sending_ = true;
    Send(Flatten(*response));
    Later([this] {
      sending_ = false;
      if (open()) session_->OnSent();
      Work();
    });
  }

 private:
  template <typename Event>
  auto Kept(Event event) {
    return [self = shared_from_this(), event = std::move(event)] { event(); };
  }

  void Later(std::function<void()> event) {
    world_.In(world_.UpTo(server_.latency), Kept(std::move(event)));
  }

  void Travel(Clock::time_point& last, std::function<void()> arrive) {
    last = std::max(last, world_.now() + world_.UpTo(server_.latency));
    world_.At(last, Kept(std::move(arrive)));
  }

  void SignalWritable() {
    Later([this] {
      transport_.Post(Kept([this] {
        writable_ = true;
        if (listener_ != nullptr) listener_->OnWritable();
      }));
    });
  }

  void Send(const absl::StatusOr<Bytes>& response) {
    Travel(to_router_, [this, response] {
      responses_.push_back(response);
      Deliver();
    });
  }

  void Deliver() {
    if (paused_ || delivering_ || responses_.empty()) return;
    delivering_ = true;
    transport_.Post(Kept([this] {
      delivering_ = false;
      paused_ = true;
      const absl::StatusOr<Bytes> response = responses_.front();
      responses_.pop_front();
      if (listener_ == nullptr) return;
      if (!response.ok()) {
        return std::exchange(listener_, nullptr)->OnClosed(response.status());
      }
      listener_->OnMessage(Arrive(*response));
    }));
  }

  // Cuts a response in two, and puts what it can of the second part in rooms.
  codec::Received Arrive(const Bytes& response) {
    Piece rest = *response;
    const Piece head = rest.first(world_.Between(0, std::ssize(rest)));
    rest = rest.subspan(head.size());
    codec::Received message{{head}, {response}};
    std::vector<Room> rooms;
    listener_->FindRooms(head, head.size(), rooms);
    for (const Room room : rooms) {
      ROWCALL_ASSERT(room.size() <= rest.size());
      std::ranges::copy(rest.first(room.size()), room.begin());
      message.pieces.push_back(room);
      rest = rest.subspan(room.size());
    }
    message.pieces.push_back(rest);
    return message;
  }

  World& world_;
  FakeServer& server_;
  FakeTransport& transport_;
  Clock::time_point to_server_;  // When the last message each way arrives.
  Clock::time_point to_router_;

  Listener* listener_;
  std::deque<absl::StatusOr<Bytes>> responses_;
  bool writable_ = false;
  bool paused_ = false;
  bool delivering_ = false;

  std::optional<ShardSession> session_;
  std::deque<Bytes> requests_;
  bool sending_ = false;
};

FakeServer::FakeServer(World& world, Placement placement, int64_t max_calls)
    : world_(world),
      placement_(placement),
      admission_(budget_, max_calls, kUnbounded),
      catalog_(std::make_unique<Catalog>(placement)) {
  Announce();
}

void FakeServer::Load(uint64_t version) {
  held_.insert(version);
  Announce();
}

void FakeServer::Serve(uint64_t version) {
  serving_ = std::max(serving_, version);
  Announce();
}

void FakeServer::FreeBelow(uint64_t version) {
  held_.erase(held_.begin(), held_.lower_bound(version));
  Announce();
}

void FakeServer::Announce() {
  Catalog::Contents contents{
      .ready = true, .models = {{.name = "default", .serving = serving_}}};
  for (const uint64_t version : held_) {
    contents.snapshots.push_back(SnapshotOf(placement_, version));
  }
  catalog_->Publish(std::move(contents));
  for (const auto& connection : connections_) connection->Work();
}

void FakeServer::BreakConnections() {
  for (const auto& connection : std::exchange(connections_, {})) {
    if (connection->open()) connection->Close(Unavailable("connection reset"));
  }
}

void FakeServer::Restart(Clock::duration downtime) {
  BreakConnections();
  down_until_ = world_.now() + downtime;
  catalog_ = std::make_unique<Catalog>(placement_);
  Announce();
}

void FakeServer::Freeze(Clock::duration time) {
  frozen_until_ = world_.now() + time;
  world_.In(time, [this] {
    for (const auto& connection : connections_) connection->Work();
  });
}

Stream* FakeTransport::Open(const Endpoint& endpoint,
                            Stream::Listener& listener) {
  const auto& connection = streams_.emplace_back(std::make_shared<Connection>(
      servers_.at(endpoint.address), *this, listener));
  connection->Connect();
  return connection.get();
}

bool FakeTransport::Wait(Clock::duration patience) {
  waits_now_ =
      std::exchange(waited_, world_.now()) == world_.now() ? waits_now_ + 1 : 0;
  // A lane that spins would stop the clock, and the test would never end.
  ROWCALL_ASSERT(waits_now_ < 100'000);
  patience_ = patience;
  const Clock::time_point end = world_.now() + patience;
  while (blocking_ && events_.empty() && world_.Step(end)) {
  }
  return !events_.empty();
}

void FakeTransport::Dispatch() {
  const std::function<void()> event = std::move(events_.front());
  events_.pop_front();
  event();
}

void FakeTransport::Post(std::function<void()> event) {
  events_.push_back(std::move(event));
  WakeIn({});
}

void FakeTransport::PollWith(std::function<void()> poll) {
  poll_ = std::move(poll);
  WakeIn({});
}

void FakeTransport::Block(const std::function<void()>& call) {
  blocking_ = true;
  call();
  blocking_ = false;
  WakeIn({});
}

void FakeTransport::WakeIn(Clock::duration delay) {
  world_.In(delay, [this, alarm = ++alarms_] {
    if (alarm != alarms_ || blocking_) return;
    poll_();
    // The first poll may have set a timer. The second says how long to sleep.
    poll_();
    WakeIn(events_.empty() ? patience_ : Clock::duration::zero());
  });
}

}  // namespace rowcall::simulation

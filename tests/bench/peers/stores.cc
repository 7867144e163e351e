#include "tests/bench/peers/stores.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/synthetic.h"
#include "core/kernels/kernels.h"
#include "core/storage/table_info.h"
#include "tests/bench/peers/sockets.h"

namespace rowcall::bench {
namespace {

constexpr size_t kKeySize = 5;
using Key = std::array<char, kKeySize>;

// Seven bits a byte, with the top bit set: memcached takes no spaces.
Key KeyOf(size_t table, int64_t id) {
  Key key;
  const uint64_t bits = table << 28 | id;
  for (size_t i = 0; i < kKeySize; ++i) {
    key[i] = static_cast<char>(bits >> 7 * i | 0x80);
  }
  return key;
}

std::string_view View(const Key& key) { return {key.data(), key.size()}; }

// Every key exists and every row has one size, so the place of each row in a
// reply is known before it comes, and nothing needs to be parsed.
class Protocol {
 public:
  Protocol(bool memcached, size_t row_bytes)
      : memcached_(memcached),
        row_prefix_(memcached
                        ? fmt::formatted_size("VALUE 12345 0 {}\r\n", row_bytes)
                        : fmt::formatted_size("${}\r\n", row_bytes)),
        row_stride_(row_prefix_ + row_bytes + 2) {}

  // Appends a command. Adds its reply's size to `reply_size`, and returns where
  // the first row will be by that count.
  size_t Get(std::span<const Key> keys, std::string& out,
             size_t& reply_size) const {
    if (memcached_) {
      out += "get";
      Append(keys, std::to_array(" 12345"), 1, out);
      out += "\r\n";
    } else {
      out += fmt::format("*{}\r\n$4\r\nMGET\r\n", keys.size() + 1);
      Append(keys, std::to_array("$5\r\n12345\r\n"), 4, out);
      reply_size += fmt::formatted_size("*{}\r\n", keys.size());
    }
    const size_t first = reply_size + row_prefix_;
    reply_size += keys.size() * row_stride_ + (memcached_ ? 5 : 0);
    return first;
  }

  size_t row_stride() const { return row_stride_; }

 private:
  // Appends `pattern` for each key, with the key written over it from `at`.
  template <size_t kSize>
  static void Append(std::span<const Key> keys,
                     const std::array<char, kSize>& pattern, size_t at,
                     std::string& out) {
    const size_t start = out.size();
    out.resize(start + keys.size() * (kSize - 1));
    char* next = &out[start];
    for (const Key& key : keys) {
      std::memcpy(next, pattern.data(), kSize - 1);
      std::memcpy(next + at, key.data(), kKeySize);
      next += kSize - 1;
    }
  }

  bool memcached_;
  size_t row_prefix_;
  size_t row_stride_;
};

// One thread's connections, one to each instance, with calls pipelined on them.
class Pipeline {
 public:
  Pipeline(const Store& store, size_t chunk, std::span<Call> calls)
      : slice_(RowSlice::Whole(FormatOf(store.tables[0]))),
        protocol_(store.memcached, slice_.format.bytes()),
        chunk_(chunk),
        calls_(calls),
        plans_(calls.size()) {}

  absl::Status Run(const Store& store, Loop& loop) {
    for (const int port : store.ports) {
      ASSIGN_OR_RETURN(Socket socket, Socket::Connect(store.host, port));
      links_.push_back({std::move(socket)});
    }
    for (size_t slot = 0; slot < calls_.size(); ++slot) {
      if (!loop.Next(calls_[slot])) return absl::OkStatus();
      Queue(slot);
    }
    for (size_t slot = 0;; slot = (slot + 1) % calls_.size()) {
      RETURN_IF_ERROR(Await(plans_[slot]));
      Unpack(slot);
      loop.Done(calls_[slot]);
      if (!loop.Next(calls_[slot])) return absl::OkStatus();
      Queue(slot);
    }
  }

 private:
  struct Link {
    Socket socket;
    std::string unsent;
    size_t sent = 0;
    std::vector<char> received;  // In use from `begin` to `end`.
    size_t begin = 0;
    size_t end = 0;
    std::vector<Key> keys;  // These two are scratch for Queue().
    std::vector<uint32_t> positions;
  };

  struct Place {
    uint32_t link;
    uint32_t offset;  // In that link's reply.
  };

  struct Plan {
    std::vector<size_t> reply_sizes;  // By link.
    std::vector<Place> rows;          // By position in the request.
  };

  void Queue(size_t slot) {
    const std::vector<Query>& queries = calls_[slot].request.queries;
    const auto count = static_cast<uint32_t>(links_.size());
    uint32_t position = 0;
    for (size_t table = 0; table < queries.size(); ++table) {
      for (const int64_t id : queries[table].ids) {
        Link& link = links_[count == 1 ? 0 : static_cast<uint32_t>(id) % count];
        link.keys.push_back(KeyOf(table, id));
        link.positions.push_back(position++);
      }
    }

    Plan& plan = plans_[slot];
    plan.reply_sizes.assign(count, 0);
    plan.rows.resize(position);
    for (uint32_t i = 0; i < count; ++i) {
      Link& link = links_[i];
      for (size_t first = 0; first < link.keys.size(); first += chunk_) {
        const size_t size = std::min(chunk_, link.keys.size() - first);
        size_t offset = protocol_.Get(std::span(link.keys).subspan(first, size),
                                      link.unsent, plan.reply_sizes[i]);
        for (size_t k = first; k < first + size; ++k) {
          plan.rows[link.positions[k]] = {i, static_cast<uint32_t>(offset)};
          offset += protocol_.row_stride();
        }
      }
      link.keys.clear();
      link.positions.clear();
    }
  }

  // Sends only when it has to wait, so that requests share system calls.
  absl::Status Await(const Plan& plan) {
    for (;;) {
      size_t lacking = 0;
      size_t last = 0;
      for (size_t i = 0; i < links_.size(); ++i) {
        if (links_[i].end - links_[i].begin >= plan.reply_sizes[i]) continue;
        ++lacking;
        last = i;
      }
      if (lacking == 0) return absl::OkStatus();

      bool sending = false;
      for (Link& link : links_) {
        RETURN_IF_ERROR(Flush(link));
        sending = sending || !link.unsent.empty();
      }
      if (lacking == 1 && !sending) {
        RETURN_IF_ERROR(Receive(links_[last], plan.reply_sizes[last]));
      } else {
        RETURN_IF_ERROR(Poll(plan));
      }
    }
  }

  absl::Status Poll(const Plan& plan) {
    polled_.clear();
    for (size_t i = 0; i < links_.size(); ++i) {
      const Link& link = links_[i];
      const bool lacks = link.end - link.begin < plan.reply_sizes[i];
      const int events =
          (lacks ? POLLIN : 0) | (link.unsent.empty() ? 0 : POLLOUT);
      polled_.push_back({link.socket.fd(), static_cast<int16_t>(events)});
    }
    if (poll(polled_.data(), polled_.size(), 60'000) <= 0) {
      return DeadlineExceeded("the store sent less than every row");
    }
    for (size_t i = 0; i < links_.size(); ++i) {
      if ((polled_[i].revents & ~POLLOUT) == 0) continue;
      RETURN_IF_ERROR(Receive(links_[i], plan.reply_sizes[i]));
    }
    return absl::OkStatus();
  }

  static absl::Status Flush(Link& link) {
    if (link.unsent.empty()) return absl::OkStatus();
    const ssize_t size = send(link.socket.fd(), &link.unsent[link.sent],
                              link.unsent.size() - link.sent, MSG_DONTWAIT);
    if (size < 0 && errno != EAGAIN) return ErrnoError("cannot send");
    link.sent += std::max<ssize_t>(size, 0);
    if (link.sent == link.unsent.size()) {
      link.unsent.clear();
      link.sent = 0;
    }
    return absl::OkStatus();
  }

  static absl::Status Receive(Link& link, size_t reply_size) {
    // Reads a little ahead: enough for many small replies, and little to move.
    const size_t room = reply_size + (128 << 10);
    if (link.received.size() < room) link.received.resize(room);
    char* bytes = link.received.data();
    if (link.begin > 0) {
      std::memmove(bytes, bytes + link.begin, link.end - link.begin);
      link.end -= std::exchange(link.begin, 0);
    }
    const ssize_t size =
        recv(link.socket.fd(), bytes + link.end, room - link.end, 0);
    if (size <= 0) return Unavailable("the store sent less than every row");
    link.end += size;
    return absl::OkStatus();
  }

  void Unpack(size_t slot) {
    const Plan& plan = plans_[slot];
    addresses_.resize(plan.rows.size());
    for (size_t i = 0; i < plan.rows.size(); ++i) {
      const Link& link = links_[plan.rows[i].link];
      addresses_[i] = reinterpret_cast<RowAddress>(
          &link.received[link.begin + plan.rows[i].offset]);
    }
    // The stores get the benefit of Rowcall's own kernels.
    std::span<const RowAddress> rest = addresses_;
    for (const Query& query : calls_[slot].request.queries) {
      const auto rows = rest.first(query.ids.size());
      rest = rest.subspan(rows.size());
      if (query.lengths) {
        lengths_.assign(query.lengths->begin(), query.lengths->end());
        kernels::Pool({rows, slice_}, kernels::Reduction::kSum, lengths_, {},
                      query.out->data());
      } else {
        kernels::Gather(rows, slice_, query.out->data());
      }
    }
    for (size_t i = 0; i < links_.size(); ++i) {
      links_[i].begin += plan.reply_sizes[i];
    }
  }

  const RowSlice slice_;
  const Protocol protocol_;
  const size_t chunk_;
  const std::span<Call> calls_;
  std::vector<Plan> plans_;  // As `calls_`.
  std::vector<Link> links_;
  std::vector<pollfd> polled_;
  std::vector<RowAddress> addresses_;
  std::vector<uint32_t> lengths_;
};

absl::Status FillInstance(const Store& store, size_t instance, size_t table) {
  constexpr int64_t kBatch = 4096;
  ASSIGN_OR_RETURN(const Socket socket,
                   Socket::Connect(store.host, store.ports[instance]));
  const SyntheticTable source{FormatOf(store.tables[table]), Init::kUniform,
                              table};
  std::string row(source.format.bytes(), '\0');
  const std::string before = store.memcached ? "set " : "$5\r\n";
  const std::string after = store.memcached
                                ? fmt::format(" 0 0 {} noreply\r\n", row.size())
                                : fmt::format("\r\n${}\r\n", row.size());
  const std::string_view expected = store.memcached ? "MN\r\n" : "+OK\r\n";

  const auto await_receipt = [&] {
    std::string reply(expected.size(), '\0');
    RETURN_IF_ERROR(socket.Read(reply));
    return reply == expected
               ? absl::OkStatus()
               : Internal("the store refused rows: {}...", Quote(reply));
  };

  const int64_t step = std::ssize(store.ports);
  const int64_t rows = store.tables[table].rows;
  std::string batch;
  for (int64_t id = instance; id < rows;) {
    const bool first = batch.empty();
    const int64_t count = std::min(kBatch, (rows - id + step - 1) / step);
    batch.clear();
    if (!store.memcached) {
      batch += fmt::format("*{}\r\n$4\r\nMSET\r\n", 2 * count + 1);
    }
    for (int64_t i = 0; i < count; ++i, id += step) {
      MakeSyntheticRow(source, id, reinterpret_cast<std::byte*>(row.data()));
      batch.append(before).append(View(KeyOf(table, id))).append(after);
      batch.append(row).append("\r\n");
    }
    if (store.memcached) batch += "mn\r\n";
    // The store took in the last batch while this one was being made.
    if (!first) RETURN_IF_ERROR(await_receipt());
    RETURN_IF_ERROR(socket.Write(batch));
  }
  return batch.empty() ? absl::OkStatus() : await_receipt();
}

// Older releases of Redis refuse this setting, so the answer is ignored.
absl::Status PrefetchMore(const Store& store, int port) {
  ASSIGN_OR_RETURN(const Socket socket, Socket::Connect(store.host, port));
  RETURN_IF_ERROR(socket.Write(
      std::string_view("CONFIG SET prefetch-batch-max-size 128\r\n")));
  std::array<char, 1> answer{};
  return socket.Read(answer);
}

}  // namespace

absl::Status FillStore(const Store& store) {
  for (const int port : store.ports) {
    if (!store.memcached) RETURN_IF_ERROR(PrefetchMore(store, port));
  }
  for (size_t table = 0; table < store.tables.size(); ++table) {
    if (table >= 128 || store.tables[table].rows > 1 << 28) {
      return InvalidArgument("five-byte keys cover 128 tables of 2^28 rows");
    }
    for (size_t instance = 0; instance < store.ports.size(); ++instance) {
      RETURN_IF_ERROR(FillInstance(store, instance, table));
    }
  }
  return absl::OkStatus();
}

Caller StoreCaller(Store store, size_t chunk) {
  return [store = std::move(store), chunk](Loop& loop, std::span<Call> calls) {
    return Pipeline(store, chunk, calls).Run(store, loop);
  };
}

}  // namespace rowcall::bench

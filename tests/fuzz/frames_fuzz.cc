// Any bytes from the peer of a direct connection. However they are cut, and
// wherever they are put, they must give the messages that a plain reading does.

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <list>
#include <random>
#include <string>
#include <vector>

#include "net/codec/shard_codec.h"
#include "net/transport/framed_socket.h"
#include "tests/fuzz/small_cluster.h"

namespace rowcall {
namespace {

constexpr uint32_t kLimit = 1 << 20;

std::vector<std::string> PlainReading(std::string_view bytes) {
  std::vector<std::string> messages;
  if (!bytes.starts_with(kPreface)) return messages;
  bytes.remove_prefix(kPreface.size());
  for (uint32_t size = 0; bytes.size() >= sizeof size;
       bytes.remove_prefix(sizeof size + size)) {
    std::memcpy(&size, bytes.data(), sizeof size);
    if (size > kLimit || size > bytes.size() - sizeof size) break;
    messages.emplace_back(bytes.substr(sizeof size, size));
  }
  return messages;
}

// As a router treats a response.
std::string Open(const codec::Received& message) {
  v1::ResponseHeader header;
  if (auto payload = codec::DecodeResponse(message.pieces, header);
      payload.ok()) {
    for (const v1::Chunk& chunk : header.chunks()) payload->Skip(chunk.size());
  }
  std::string text;
  for (const Piece piece : message.pieces) {
    text.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  return text;
}

std::vector<std::string> ReadInCuts(std::string_view bytes,
                                    std::minstd_rand& random) {
  static Epoll epoll = *Epoll::Create();
  std::array<int, 2> ends{};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
  const Descriptor peer(ends[0]);
  FramedSocket socket(Descriptor(ends[1]), epoll);

  std::vector<std::string> messages;
  std::list<std::vector<std::byte>> memory;
  v1::ResponseHeader header;
  const size_t longest = 1 + random() % std::min<size_t>(bytes.size(), 50'000);
  for (auto next = socket.Next(kLimit); next.ok(); next = socket.Next(kLimit)) {
    if (*next) {
      messages.push_back(Open(**next));
      continue;
    }
    if (!socket.readable()) {
      if (bytes.empty()) break;
      const std::string_view cut =
          bytes.substr(0, 1 + bytes.size() / 64 + random() % longest);
      bytes.remove_prefix(send(peer.get(), cut.data(), cut.size(), 0));
      socket.Notice(EPOLLIN);
    }
    Require(codec::DecodeHead(socket.head(), header) <= socket.head().size(),
            "a payload starts within its head");
    std::vector<Room> rooms(random() % 3);
    for (Room& room : rooms) room = memory.emplace_back(random() % longest);
    Require(socket.Receive(rooms).ok(), "the connection is open");
  }
  return messages;
}

}  // namespace

// The first byte seeds the cuts, and says whether the preface is supplied. The
// second repeats the rest, so that short inputs can fill long messages.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  std::minstd_rand random(data[0] + size);
  std::string bytes(data[0] % 8 == 0 ? "" : kPreface);
  for (int i = 0; i <= data[1] && bytes.size() < kLimit; ++i) {
    bytes.append(reinterpret_cast<const char*>(data) + 2, size - 2);
  }
  Require(ReadInCuts(bytes, random) == PlainReading(bytes),
          "the messages are those that were sent");
  return 0;
}

}  // namespace rowcall

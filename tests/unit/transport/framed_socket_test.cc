#include "net/transport/framed_socket.h"

#include <sys/socket.h>

#include <array>
#include <random>
#include <string>
#include <vector>

#include "core/base/reason.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using enum absl::StatusCode;

constexpr size_t kLimit = size_t{4} << 20;

std::string TextOf(const codec::Received& message) {
  std::string text;
  for (const Piece piece : message.pieces) {
    text.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  return text;
}

// Borrows the text, in pieces of that size.
codec::Message MessageOf(const std::string& text, size_t piece = kLimit) {
  codec::Message message;
  for (size_t at = 0; at < text.size(); at += piece) {
    message.Append(
        std::as_bytes(std::span(std::string_view(text).substr(at, piece))),
        nullptr);
  }
  return message;
}

class FramedSocketTest : public testing::Test {
 protected:
  FramedSocketTest() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    writer_.emplace(Descriptor(ends[0]), epoll_);
    reader_.emplace(Descriptor(ends[1]), epoll_);
    EXPECT_THAT(epoll_.Watch(ends[0], &*writer_), IsOk());
    EXPECT_THAT(epoll_.Watch(ends[1], &*reader_), IsOk());
  }

  // Acts only on events, so a missed one makes it fail.
  absl::StatusOr<codec::Received> Read(Room room = {}) {
    while (true) {
      ASSIGN_OR_RETURN(auto message, reader_->Next(kLimit));
      if (message) return *std::move(message);
      if (writer_) writer_->Flush();
      if (reader_->readable()) {
        const Room rest =
            room.subspan(std::min(room.size(), reader_->arrived()));
        RETURN_IF_ERROR(reader_->Receive({&rest, 1}));
        continue;
      }
      const auto events = epoll_.Wait({});
      if (events.empty()) return absl::UnknownError("stuck");
      for (const epoll_event& event : events) {
        static_cast<FramedSocket*>(event.data.ptr)->Notice(event.events);
      }
    }
  }

  void SendRaw(std::string_view bytes) {
    ASSERT_EQ(send(writer_->descriptor(), bytes.data(), bytes.size(), 0),
              std::ssize(bytes));
  }

  std::string RandomText(size_t size) {
    std::string text(size, '\0');
    for (char& byte : text) byte = static_cast<char>(random_());
    return text;
  }

  Epoll epoll_ = Must(Epoll::Create());
  std::optional<FramedSocket> writer_;
  std::optional<FramedSocket> reader_;
  std::mt19937 random_{1};
};

TEST_F(FramedSocketTest, CarriesMessagesOfEverySize) {
  ASSERT_TRUE(writer_->Flush());
  for (size_t size = 0; size < kLimit; size += 1 + size / 3) {
    const std::string text = RandomText(size);
    // The larger ones have more pieces than one system call takes.
    writer_->Write(MessageOf(text, 1500));
    ASSERT_EQ(TextOf(Must(Read())), text) << size;
  }
}

TEST_F(FramedSocketTest, KeepsQueuedMessagesApart) {
  ASSERT_TRUE(writer_->Flush());
  for (int round = 0; round < 200; ++round) {
    std::vector<std::string> texts(1 + random_() % 8);
    for (std::string& text : texts) {
      text = RandomText(random_() % 3 == 0 ? 16'380 + random_() % 8
                                           : random_() % 9000);
      writer_->Write(MessageOf(text));
      ASSERT_TRUE(writer_->Flush());
    }
    for (const std::string& text : texts) ASSERT_EQ(TextOf(Must(Read())), text);
  }
}

TEST_F(FramedSocketTest, ReadsStraightIntoARoomAndNoFurther) {
  ASSERT_TRUE(writer_->Flush());
  const std::string text = RandomText(100'000);
  for (const size_t room_size : {50'000, 100'000, 150'000}) {
    std::string room(room_size, '.');
    writer_->Write(MessageOf(text));
    const codec::Received message =
        Must(Read(std::as_writable_bytes(std::span(room))));
    EXPECT_EQ(TextOf(message), text);
    const size_t head = message.pieces[0].size();
    const size_t end = std::min(room_size, text.size());
    EXPECT_LE(head, 16 << 10);
    EXPECT_EQ(room, std::string(head, '.') + text.substr(head, end - head) +
                        std::string(room_size - end, '.'));
  }
}

TEST_F(FramedSocketTest, DeliversWhatCameBeforeTheEnd) {
  ASSERT_TRUE(writer_->Flush());
  writer_->Write(MessageOf("last"));
  ASSERT_TRUE(writer_->Flush());
  writer_->WriteEnd(Overloaded("no room"));
  ASSERT_TRUE(writer_->Flush());
  writer_.reset();
  EXPECT_EQ(TextOf(Must(Read())), "last");
  const absl::Status end = Read().status();
  EXPECT_THAT(end, Fails(kResourceExhausted, "no room"));
  EXPECT_TRUE(IsOverload(end));
}

TEST_F(FramedSocketTest, NoticesAHangUpInTheMiddleOfAMessage) {
  ASSERT_TRUE(writer_->Flush());
  SendRaw({"\x10\0\0\0half", 8});
  writer_.reset();
  EXPECT_THAT(Read(), Fails(kUnavailable, "closed"));
}

TEST_F(FramedSocketTest, RefusesAnotherProtocolAtItsFirstByte) {
  SendRaw("H");
  writer_.reset();
  EXPECT_THAT(Read(), Fails(kUnimplemented, "direct transport"));
}

TEST_F(FramedSocketTest, ALengthAloneTakesLittleMemory) {
  ASSERT_TRUE(writer_->Flush());
  SendRaw({"\0\0\x40\0x", 5});
  EXPECT_THAT(Read(), Fails(kUnknown, "stuck"));
  EXPECT_LT(reader_->unfilled(), kLimit / 8);
}

TEST_F(FramedSocketTest, RefusesOneByteTooMany) {
  ASSERT_TRUE(writer_->Flush());
  SendRaw({"\x01\0\x40\0", 4});
  EXPECT_THAT(Read(), Fails(kResourceExhausted, "4194305 bytes"));
}

}  // namespace
}  // namespace rowcall

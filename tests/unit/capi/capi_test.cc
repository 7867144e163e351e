// What C's types let a caller get wrong. Python's tests cover what queries
// mean.

#include <array>
#include <cstring>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "rowcall/c.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::ElementsAre;

// The last error, if `code` is one.
absl::Status StatusOf(int code) {
  return {static_cast<Code>(code), rowcall_error_message()};
}

template <typename T>
std::vector<T> Copy(const void* data, size_t count) {
  return {static_cast<const T*>(data), static_cast<const T*>(data) + count};
}

class CApiTest : public RepositoryTest {
 protected:
  CApiTest() {
    PublishRows(Sequence(4, 10));
    EXPECT_THAT(Open({"repository", path_.repository.c_str()}), IsOk());
    request_.queries = &query_;
    request_.query_count = 1;
  }
  ~CApiTest() override {
    rowcall_release(reply_);
    rowcall_close(client_);
  }

  absl::Status Open(std::vector<const char*> settings) {
    settings.push_back(nullptr);
    rowcall_close(client_);
    return StatusOf(rowcall_open(settings.data(), &client_));
  }

  absl::Status Lookup() {
    rowcall_release(reply_);
    return StatusOf(rowcall_lookup(client_, &request_, &reply_));
  }

  std::vector<float> Values() const {
    const rowcall_result& result = *reply_->results[0];
    return Copy<float>(result.values, result.size / sizeof(float));
  }

  // Runs the lookup with one change to its query.
  template <typename Change>
  absl::Status With(Change change) {
    const rowcall_query sound = query_;
    change(query_);
    const absl::Status status = Lookup();
    query_ = sound;
    return status;
  }

  std::array<int64_t, 2> ids_ = {3, 1};
  rowcall_query query_ = {.table = "t", .ids = {ids_.data(), ids_.size()}};
  rowcall_request request_ = ROWCALL_REQUEST_INIT;
  rowcall_client* client_ = nullptr;
  const rowcall_reply* reply_ = nullptr;
};

TEST_F(CApiTest, TopKRanksTheWholeTableUnlessItHasIds) {
  const std::array<float, 2> vector = {1, 0};
  const int64_t k = 2;
  query_.score_against = {vector.data(), vector.size()};
  query_.excluded_ids = {ids_.data(), 1};
  EXPECT_THAT(Lookup(), Fails(Code::kInvalidArgument, "needs top_k"));
  query_.top_k = {&k, 1};
  ASSERT_THAT(Lookup(), IsOk());
  EXPECT_THAT(Values(), ElementsAre(11));
  query_.ids = {};
  ASSERT_THAT(Lookup(), IsOk());
  const rowcall_result& result = *reply_->results[0];
  EXPECT_THAT(Values(), ElementsAre(12, 11));
  EXPECT_THAT(Copy<int64_t>(result.ids.data, result.ids.count),
              ElementsAre(2, 1));
  EXPECT_THAT(Copy<int64_t>(result.lengths.data, result.lengths.count),
              ElementsAre(2));
}

TEST_F(CApiTest, AReplyOutlivesItsClient) {
  ids_[1] = 9;
  query_.on_missing = ROWCALL_MISSING_ZEROS;
  ASSERT_THAT(Lookup(), IsOk());
  ASSERT_EQ(rowcall_close(client_), 0);
  const rowcall_result& result = *reply_->results[0];
  EXPECT_EQ(reply_->version, 1);
  EXPECT_EQ(result.dtype, ROWCALL_FLOAT32);
  EXPECT_THAT(Values(), ElementsAre(13, 13, 0, 0));
  EXPECT_THAT(Copy<int64_t>(result.shape.data, result.shape.count),
              ElementsAre(2, 2));
  EXPECT_THAT(Copy<int64_t>(result.missing.data, result.missing.count),
              ElementsAre(1));
}

TEST_F(CApiTest, WritesIntoTheCallersBuffer) {
  std::array<double, 2> out{};
  query_.combiner = ROWCALL_MEAN;
  query_.dtype = ROWCALL_FLOAT64;
  query_.out = out.data();
  query_.out_size = sizeof(out);
  ASSERT_THAT(Lookup(), IsOk());
  EXPECT_THAT(out, ElementsAre(12, 12));
  EXPECT_EQ(reply_->results[0]->values, out.data());
}

TEST_F(CApiTest, RefusesBadHandles) {
  int stranger = 0;
  const rowcall_reply* reply = nullptr;
  rowcall_client* const closed = client_;
  ASSERT_THAT(Open({"repository", path_.repository.c_str()}), IsOk());
  for (rowcall_client* bad :
       {closed, reinterpret_cast<rowcall_client*>(&stranger),
        static_cast<rowcall_client*>(nullptr)}) {
    const auto refused = Fails(Code::kInvalidArgument, "closed, or is no");
    EXPECT_THAT(StatusOf(rowcall_lookup(bad, &request_, &reply)), refused);
    EXPECT_THAT(StatusOf(rowcall_describe(bad, &reply)), refused);
    EXPECT_THAT(StatusOf(rowcall_close(bad)), refused);
  }
  ASSERT_THAT(Lookup(), IsOk());
  EXPECT_EQ(rowcall_release(reply_), 0);
  EXPECT_THAT(StatusOf(rowcall_release(reply_)),
              Fails(Code::kInvalidArgument, "released already"));
}

TEST_F(CApiTest, RefusesNullArguments) {
  const auto null = [](const std::string& name) {
    return Fails(Code::kInvalidArgument, name + " is NULL");
  };
  rowcall_client* client = nullptr;
  EXPECT_THAT(StatusOf(rowcall_open(nullptr, &client)), null("settings"));
  EXPECT_THAT(StatusOf(rowcall_open(nullptr, nullptr)), null("client"));
  EXPECT_THAT(StatusOf(rowcall_lookup(client_, nullptr, &reply_)),
              null("request"));
  EXPECT_THAT(StatusOf(rowcall_lookup(client_, &request_, nullptr)),
              null("reply"));
  EXPECT_THAT(With([](auto& query) { query.ids.data = nullptr; }), null("ids"));
  EXPECT_THAT(With([](auto& query) { query.out_size = 8; }), null("out"));
  EXPECT_THAT(With([](auto& query) { query.table = nullptr; }),
              Fails(Code::kInvalidArgument, "NULL table"));
  request_.queries = nullptr;
  EXPECT_THAT(Lookup(), null("queries"));
  EXPECT_EQ(reply_, nullptr);
}

TEST_F(CApiTest, RefusesBadBuffers) {
  alignas(8) std::array<char, 32> bytes{};
  const auto invalid = [](const char* text) {
    return Fails(Code::kInvalidArgument, text);
  };
  const auto out = [&](size_t offset, size_t size) {
    return With([&](auto& query) {
      query.out = &bytes[offset];
      query.out_size = size;
    });
  };
  EXPECT_THAT(out(0, 15), invalid("16"));
  EXPECT_THAT(out(1, 16), invalid("aligned"));
  EXPECT_THAT(With([&](auto& query) { query.ids.data = &bytes[4]; }),
              invalid("ids is not aligned to 8 bytes"));
  EXPECT_THAT(With([](auto& query) { query.ids.count = -1; }),
              invalid("ids cannot have a count of"));
  EXPECT_THAT(With([&](auto& query) { query.columns = {bytes.data(), 1}; }),
              invalid("columns has a count of 1, not 2"));
  EXPECT_THAT(With([&](auto& query) { query.key_text = {bytes.data(), 2}; }),
              invalid("key 0 ends at 3, which is not in [0, 2]"));
  EXPECT_THAT(With([&](auto& query) { query.key_text = {bytes.data(), 4}; }),
              invalid("key 1 ends at 1"));
  EXPECT_THAT(With([&](auto& query) {
                query.default_id = {{bytes.data(), 1}, {bytes.data(), 1}};
              }),
              invalid("both an integer and a key"));
  EXPECT_THAT(With([](auto& query) { query.combiner = 99; }),
              invalid("combiner 99 is unknown"));
  ids_[0] = 4;
  EXPECT_THAT(Lookup(), Fails(Code::kOutOfRange, "id 4 at position 0"));
  request_.timeout = std::numeric_limits<double>::quiet_NaN();
  EXPECT_THAT(Lookup(), invalid("timeout is nan"));
}

TEST_F(CApiTest, TakesALaterHeadersStructsIfTheyUseNothingNew) {
  struct Later {
    rowcall_query query;
    int64_t added = 0;
  };
  std::array<Later, 2> queries = {{{query_}, {query_}}};
  request_.query_size = sizeof(Later);
  request_.queries = &queries[0].query;
  request_.query_count = 2;
  ASSERT_THAT(Lookup(), IsOk());
  EXPECT_EQ(reply_->results[1]->size, 16);

  queries[1].added = 1;
  EXPECT_THAT(Lookup(), Fails(Code::kInvalidArgument, "upgrade librowcall"));
  request_.size = 0;
  EXPECT_THAT(Lookup(), Fails(Code::kInvalidArgument, "ROWCALL_REQUEST_INIT"));
}

TEST_F(CApiTest, RefusesBadSettings) {
  const char* const here = path_.repository.c_str();
  const auto invalid = [](const char* text) {
    return Fails(Code::kInvalidArgument, text);
  };
  EXPECT_THAT(Open({}), invalid("exactly one"));
  EXPECT_THAT(Open({"target"}), invalid("\"target\" has no value"));
  EXPECT_THAT(Open({"repository", here, "token", "x"}),
              invalid("an Engine has no setting \"token\""));
  EXPECT_THAT(Open({"repository", here, "follow", "1"}), invalid("\"true\""));
  EXPECT_THAT(Open({"repository", here, "timeout", "soon"}),
              invalid("timeout: \"soon\" is not a duration"));
  EXPECT_THAT(Open({"target", "nowhere"}), invalid("nowhere"));
  EXPECT_THAT(Open({"target", "127.0.0.1:1", "token", "a\nb"}),
              invalid("printable"));
  EXPECT_EQ(client_, nullptr);
}

TEST_F(CApiTest, MayBeClosedUnderLookups) {
  ASSERT_THAT(Lookup(), IsOk());
  const std::jthread caller([&] {
    const rowcall_reply* reply = nullptr;
    while (rowcall_lookup(client_, &request_, &reply) == 0) {
      rowcall_release(reply);
    }
    EXPECT_THAT(rowcall_error_message(),
                testing::ContainsRegex("closed|cancelled"));
  });
  EXPECT_EQ(rowcall_close(client_), 0);
}

}  // namespace
}  // namespace rowcall

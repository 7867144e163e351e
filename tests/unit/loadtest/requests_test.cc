// Workloads, id logs and the traffic that comes of them.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "client/loadtest/distribution.h"
#include "client/loadtest/id_log.h"
#include "client/loadtest/traffic.h"
#include "client/loadtest/workload_file.h"
#include "tests/unit/status_matchers.h"

namespace rowcall::loadtest {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::Lt;
using Ids = std::vector<int64_t>;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

class TextFile {
 public:
  explicit TextFile(std::string_view text) { std::ofstream(path) << text; }
  ~TextFile() { std::filesystem::remove(path); }

  const std::string path =
      testing::TempDir() + "ids-" + std::to_string(getpid());
};

absl::StatusOr<IdLog> Log(std::string_view text, const std::string& column = "",
                          KeyType type = KeyType::kInteger) {
  return ReadIdLog(TextFile(text).path + column, type);
}

TEST(RowSampler, FollowsZipfsLaw) {
  constexpr int kRows = 12;
  constexpr int kDraws = 200'000;
  for (const double exponent : {0.0, 0.5, 1.0, 1.05, 3.0}) {
    const RowSampler sampler(kRows, {.zipf = exponent});
    Random random(1);
    std::vector<double> counts(kRows);
    for (int i = 0; i < kDraws; ++i) ++counts.at(sampler.Draw(random));
    std::ranges::sort(counts, std::greater());
    double total = 0;
    for (int k = 1; k <= kRows; ++k) total += std::pow(k, -exponent);
    for (int k = 1; k <= kRows; ++k) {
      const double expected = kDraws * std::pow(k, -exponent) / total;
      EXPECT_NEAR(counts[k - 1], expected, 4 * std::sqrt(expected))
          << "rank " << k << " at " << exponent;
    }
  }
}

TEST(RowSampler, HasTheSkewOfMetasTraces) {
  constexpr int kRows = 2000;
  constexpr int kDraws = 1'000'000;
  const RowSampler sampler(kRows, {.meta = true});
  Random random(1);
  std::vector<int> counts(kRows);
  for (int i = 0; i < kDraws; ++i) ++counts.at(sampler.Draw(random));
  std::ranges::sort(counts, std::greater());
  const auto share = [&](int rows) {
    return std::reduce(counts.begin(), counts.begin() + rows) / double{kDraws};
  };
  EXPECT_NEAR(share(kRows * 8 / 1000), 0.435, 0.005);
  EXPECT_NEAR(share(kRows * 115 / 1000), 0.73, 0.005);
  EXPECT_GT(counts.back(), 0);
}

TEST(IdLog, ReadsTheSameRequestsFromEveryForm) {
  for (const auto& [text, column] : std::vector<std::array<std::string, 2>>{
           {"3,1,4\n15\n", ""},
           {"\xef\xbb\xbfitem ids\r\n3; 1; 4;\r\n\r\n# pause\r\n15.0", ""},
           {"[ 3  1  4]\n[15]\n", ""},
           {"[3, 1, \"4\"]\n[15]\n", ""},
           {"[\n [3, 1, 4],\n [15]\n]\n", ""},
           {R"({"at": 9, "ids": [3, 1, 4]} {"ids": 15})", ":ids"},
           {"at,ids\n9,\"[3, 1, 4]\"\n10,15\n,\n", ":ids"},
           {"Clicks\n\nat\tIDs\n9\t3 1 4\nat\tIDs\n10\t15\n", ":ids"},
           {"at,ids\n9,\"[np.int64(3), np.int64(1), np.int64(4)]\"\n"
            "10,\"array([15], dtype=int32)\"\n",
            ":ids"},
           {"2\t3 1 4\t5\n7\t15\t2\n", ":2"},
           {"2::3|1|4::5\n7::15::2\n", ":2"},
           {",0,1\n0,9,3 1 4\n1,10,15\n", ":1"},
           {",1,2\n0,3 1 4,9\n1,15,10\n", ":1"},
           {"# Clicks\nat,item_id\n9,3 1 4\n10,15\n", ":2"},
           {"at:float\tids:seq\n9\t3 1 4\n10\t15\n", ":ids:seq"},
           {"ids\n3,1,4\n15\n", ":ids"}}) {
    SCOPED_TRACE(text);
    const IdLog log = Must(Log(text, column));
    EXPECT_THAT(log.ids, ElementsAre(3, 1, 4, 15));
    EXPECT_THAT(log.lengths, ElementsAre(3, 1));
  }
}

TEST(IdLog, KeepsKeysExactly) {
  EXPECT_THAT(Must(Log("18446744073709551615 9007199254740993")).ids,
              ElementsAre(-1, 9007199254740993));
  EXPECT_THAT(
      Must(Log("[CLS],new york,\"a,b\"\n007\n", "", KeyType::kString)).keys,
      ElementsAre("[CLS]", "new york", "a,b", "007"));
  EXPECT_THAT(Must(Log(R"(["caf\u00e9", " "])", "", KeyType::kString)).keys,
              ElementsAre("caf\xc3\xa9", " "));
}

TEST(IdLog, ReadsListsOfStrings) {
  for (const auto& [text, column] : std::vector<std::array<std::string, 2>>{
           {"at\tids\n9\t['a, b', \"it's\", '\\xa0\\\\x']\n", ":ids"},
           {"9\x01"
            "a, b\x02it's\x02\xc2\xa0\\x\n",
            ":2"},
           {"['a, b' 'it\\'s']\n[]\n[np.str_('\\u00a0\\\\x')]\n", ""}}) {
    EXPECT_THAT(Must(Log(text, column, KeyType::kString)).keys,
                ElementsAre("a, b", "it's", "\xc2\xa0\\x"));
  }
  EXPECT_THAT(Log("['a', ...]\n", "", KeyType::kString),
              Fails(kInvalid, "line 1"));
}

TEST(IdLog, HasNoLimitsUnlessCompressed) {
  constexpr int kIds = 600'000;
  std::string line = "1234567";
  for (int i = 1; i < kIds; ++i) line += ",1234567";
  EXPECT_THAT(Must(Log(line)).lengths, ElementsAre(kIds));
  EXPECT_THAT(Must(Log("[" + line + "]")).lengths, ElementsAre(kIds));
  EXPECT_THAT(Must(Log(line, "", KeyType::kString)).lengths, ElementsAre(kIds));
}

TEST(IdLog, RefusesWhatItWouldHaveToGuess) {
  EXPECT_THAT(Log("\n"), Fails(kInvalid, "no ids"));
  EXPECT_THAT(Log("1\n1.2E+15\n"), Fails(kInvalid, R"(line 2: "1.2E+15")"));
  EXPECT_THAT(Log("1.000\n"), Fails(kInvalid, "not an integer"));
  EXPECT_THAT(Log("9007199254740992.0\n"), Fails(kInvalid, "not an integer"));
  EXPECT_THAT(Log("user,item\n1,2\n"), Fails(kInvalid, "as FILE:COLUMN"));
  EXPECT_THAT(Log("a,b\n1,2\n", ":c"), Fails(kInvalid, R"(no column "c")"));
  EXPECT_THAT(Log("a,b\n1,2,3\n", ":b"), Fails(kInvalid, "line 2 has 3 cells"));
  EXPECT_THAT(Log("a;b\n1;2,345\n", ":b"), Fails(kInvalid, "thousands"));
  EXPECT_THAT(Log(R"(7,8,"1,000")"), Fails(kInvalid, "thousands"));
  EXPECT_THAT(Log(R"({"ids": [1]})"), Fails(kInvalid, "as FILE:FIELD"));
  EXPECT_THAT(Log("1;47;4,5\n", ":2"), Fails(kInvalid, "or at semicolons"));
  EXPECT_THAT(Log("PAR1\x15"), Fails(kInvalid, "a Parquet file"));
  EXPECT_THAT(Log("[1]\n[2,"), Fails(kInvalid, "record 2 is not JSON"));
}

TEST(Workload, LetsAQueryOverrideTheSharedSettings) {
  const Workload workload = Must(ParseWorkload(R"({
    "batch": 8, "rows": 4e6, "combiner": "mean",  // For all.
    "queries": [{"table": "a", "bag": [0, 5], "columns": [2, 6]},
                {"table": "a", "bag": 3, "batch": 2, "padding_id": -1}]})"));
  EXPECT_THAT(workload.Tables(), ElementsAre("a"));
  const QuerySpec& first = workload.queries[0];
  const QuerySpec& second = workload.queries[1];
  EXPECT_EQ(first.batch, 8);
  EXPECT_EQ(first.rows, 4'000'000);
  EXPECT_EQ(first.bag->most, 5);
  EXPECT_EQ(first.fixed.columns->begin, 2);
  EXPECT_EQ(second.batch, 2);
  EXPECT_EQ(second.fixed.combiner, Combiner::kMean);
  EXPECT_EQ(second.fixed.padding_id, Id("-1"));
}

TEST(Workload, NamesWhatIsWrong) {
  for (const auto& [json, error] : std::vector<std::array<const char*, 2>>{
           {"[1]", "no list of queries"},
           {"{\n\"queries\": [,]}", "line 2"},
           {R"({"queries": [{}]})", "query 0: it names no table"},
           {R"({"queries": [{"bags": 2}]})", R"("bags" is not a setting)"},
           {R"({"queries": [{"bag": 2.5}]})", R"(bag: "2.5" is not a size)"},
           {R"({"queries": [{"bag": 1, "bag": 2}]})", "given twice"}}) {
    EXPECT_THAT(ParseWorkload(json), Fails(kInvalid, error));
  }
}

TEST(Workload, IsRefusedIfItWouldSwellInParsing) {
  std::string json = R"({"queries": [)";
  for (int i = 0; i < 2'000'000; ++i) json += "{},";
  EXPECT_THAT(ParseWorkload(json + "{}]}"), Fails(kInvalid, "values"));
}

TEST(Workload, HasTheStandardOnesBuiltIn) {
  const auto totals = [](const std::string& name) {
    const Workload workload = Must(ReadWorkload(name));
    Ids sums = {std::ssize(workload.Tables()), 0, 0};
    for (const QuerySpec& spec : workload.queries) {
      sums[1] += spec.rows * spec.dim;
      sums[2] += spec.bag->most;
    }
    return sums;
  };
  EXPECT_THAT(totals("RM1"), ElementsAre(8, 8 * 4'000'000 * 32, 8 * 80));
  EXPECT_THAT(totals("rm2"), ElementsAre(32, 32 * 500'000 * 64, 32 * 120));
  EXPECT_THAT(totals("dlrm-v2"), ElementsAre(26, 204'184'588L * 128, 214));
}

absl::StatusOr<Traffic> TrafficOf(QuerySpec spec, Traffic::Options options = {},
                                  KeyType key_type = KeyType::kDense) {
  spec.fixed.table = "t";
  EXPECT_THAT(Complete(spec), IsOk());
  options.ids_to_draw = 10'000;
  return Traffic::Create(
      {.queries = {spec}},
      {.tables = {{.name = "t", .key_type = key_type, .rows = 1000}}}, options);
}

Query QueryOf(const Traffic& traffic, int64_t number) {
  std::vector<Query> queries;
  traffic.Fill(number, queries);
  return queries[0];
}

Ids IdsOf(const Traffic& traffic, int64_t number) {
  const Query query = QueryOf(traffic, number);
  return {query.ids.begin(), query.ids.end()};
}

TEST(Traffic, DependsOnlyOnTheSeed) {
  const Ids ids = IdsOf(Must(TrafficOf({}, {.seed = 1, .max_rows = 50})), 2);
  EXPECT_EQ(ids.size(), 1024);
  EXPECT_THAT(ids, Each(AllOf(Ge(0), Lt(50))));
  EXPECT_EQ(ids, IdsOf(Must(TrafficOf({}, {.seed = 1, .max_rows = 50})), 2));
  EXPECT_NE(ids, IdsOf(Must(TrafficOf({}, {.seed = 2, .max_rows = 50})), 2));
}

TEST(Traffic, MakesBagsThatCoverTheirIds) {
  const Traffic traffic =
      Must(TrafficOf({.bag = BagSize{0, 9}, .weighted = true}));
  for (int number = 0; number < 100; ++number) {
    const Query query = QueryOf(traffic, number);
    EXPECT_EQ(query.lengths->size(), 32);
    EXPECT_EQ(std::reduce(query.lengths->begin(), query.lengths->end()),
              query.ids.size());
    EXPECT_EQ(query.weights->size(), query.ids.size());
  }
}

TEST(Traffic, ReplaysALogByLinesBatchesOrBags) {
  const TextFile log("1 2 3\n4\n5 6 7\n");
  const Traffic lines = Must(TrafficOf({.replay = log.path}));
  EXPECT_THAT(IdsOf(lines, 1), ElementsAre(4));
  EXPECT_THAT(IdsOf(lines, 3), ElementsAre(1, 2, 3));

  const Traffic batches = Must(TrafficOf({.batch = 5, .replay = log.path}));
  EXPECT_THAT(IdsOf(batches, 0), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(IdsOf(batches, 1), ElementsAre(6, 7));

  const Traffic bags = Must(TrafficOf(
      {.fixed = {.combiner = Combiner::kMax}, .batch = 2, .replay = log.path}));
  const auto lengths = *QueryOf(bags, 0).lengths;
  EXPECT_THAT(Ids(lengths.begin(), lengths.end()), ElementsAre(3, 1));
  EXPECT_THAT(IdsOf(bags, 1), ElementsAre(5, 6, 7));
}

TEST(Traffic, SaysWhatItLacks) {
  EXPECT_THAT(TrafficOf({}, {}, KeyType::kString), Fails(kInvalid, "--keys"));
  EXPECT_THAT(TrafficOf({.batch = 1 << 26, .bag = BagSize{1, 1 << 26}}),
              Fails(kInvalid, "lower --batch"));
}

}  // namespace
}  // namespace rowcall::loadtest

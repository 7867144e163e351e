// Word vectors, delimited text and lines of keys.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "core/base/advice.h"
#include "core/formats/text/lines.h"
#include "core/tensor/mapped_file.h"
#include "fmt/core.h"
#include "gmock/gmock.h"
#include "rapidcheck/gtest.h"
#include "rowcall/engine.h"
#include "tests/unit/formats/files.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using std::string_literals::operator""s;
using ::testing::HasSubstr;
using TextTest = FilesTest;

constexpr const char* kWords = R"("cat": 0.5 -1.25 | "dog": 2.5 0.75)";
constexpr const char* kIds = "17: 0.5 -1.25 | 4: 2.5 0.75";
constexpr const char* kDense = "0.5 -1.25 | 2.5 0.75";

// The file's name tells nothing, so its content must.
std::string Parse(std::string_view text, const TableFlags& flags = {},
                  const std::string& suffix = "") {
  WriteFile("data", text);
  return Show(Read("data" + suffix, flags));
}

std::string Utf16(std::string_view ascii) {
  std::string wide = "\xff\xfe";
  for (const char c : ascii) wide += {c, '\0'};
  return wide;
}

// Also as other systems and editors would save the same text.
void ExpectAllRead(const std::vector<std::string>& texts, const char* table) {
  for (const std::string& text : texts) {
    const auto with = [&](const char* end) {
      return absl::StrReplaceAll(text, {{"\n", end}});
    };
    for (const std::string& saved :
         {text, with("\r\n"), with("\r"), with("\n\n"), "\n" + text + "  \n",
          text.substr(0, text.size() - 1), "\xef\xbb\xbf" + text, Utf16(text),
          Gzip(text), Gzip(text.substr(0, 5)) + Gzip(text.substr(5))}) {
      EXPECT_EQ(Parse(saved), table) << ::testing::PrintToString(saved);
    }
  }
}

TEST_F(TextTest, ReadsWordVectors) {
  ExpectAllRead(
      {"cat 0.5 -1.25\ndog 2.5 0.75\n", "2 2\ncat 0.5 -1.25\ndog 2.5 0.75\n",
       "2 2\ncat 0.5 -1.25 \ndog +2.5 7.5E-1 \n",
       "cat   0.5  -1.25\ndog   2.5   0.75\n", "cat 0,5 -1,25\ndog 2,5 0,75\n",
       "Pet vectors\n# made in 2024 by us\ncat 0.5 -1.25\ndog 2.5 0.75\n"},
      kWords);
  ExpectAllRead(
      {"2 2\n17 0.5 -1.25\n4 2.5 0.75\n", "17 0.5 -1.25\n4 2.5 0.75\n"}, kIds);
}

TEST_F(TextTest, KeepsWordsAsTheyAre) {
  EXPECT_EQ(
      Parse("# 1 2\n, 1 2\n\" 1 2\n. . . 1 2\nroute 66 1 2\na  1 2\n"
            "  1 2\n\xff 1 2\n007 1 2\nnan 1 2\n"),
      R"("#": 1 2 | ",": 1 2 | "\"": 1 2 | ". . .": 1 2 | "route 66": 1 2)"
      R"( | "a ": 1 2 | " ": 1 2 | "\xff": 1 2 | "007": 1 2 | "nan": 1 2)");
  WriteFile("twice", "a 1\na 2\n");
  EXPECT_TRUE(Must(Read("twice")).first_key_wins);
  WriteFile("twice", "a,1\na,2\n");
  EXPECT_FALSE(Must(Read("twice")).first_key_wins);
}

TEST_F(TextTest, RefusesBrokenWordVectors) {
  EXPECT_THAT(
      Parse("a 1 2\nb 3 4\nc 5\n"),
      HasSubstr("table \"t\": \"data\": line 3: a row needs a key and 2"));
  EXPECT_THAT(Parse("a 1\nb 3 4\nc 5 6\n"), HasSubstr("line 1: a row needs"));
  EXPECT_THAT(Parse("a 1 2\nb 0.5 3 4\nc 5 6\n"),
              HasSubstr("line 2: it has more than 2"));
  EXPECT_THAT(Parse("a 1 2\nb 1e39 4\n"),
              HasSubstr("\"1e39\" is not a number"));
  EXPECT_THAT(Parse("a 1 n/a\nb 3 4\n"), HasSubstr("line 1"));
  EXPECT_THAT(Parse("3 2\na 1 2\n"), HasSubstr("promises 3 rows of 2 values"));
  EXPECT_THAT(Parse("1 2\na 1 2\nb 3 4\n"), HasSubstr("--header-lines t=1"));
  EXPECT_THAT(Parse("3 1\na 1 2\nb 3 4\nc 5 6\n"),
              HasSubstr("most rows have 2"));
  EXPECT_THAT(Parse("1 1\na 1 2\n"), HasSubstr("most rows have 2"));
  EXPECT_EQ(Parse("3 2\na 1 2\n", {.header_lines = {"t=1"}}), "\"a\": 1 2");
}

TEST_F(TextTest, ReadsWord2vecBinary) {
  const std::string cat = "cat " + Bytes<float>({0.5, -1.25});
  const std::string dog = "dog " + Bytes<float>({2.5, 0.75});
  EXPECT_EQ(Parse("2 2\n" + cat + dog), kWords);
  EXPECT_EQ(Parse(Gzip("2 2\n" + cat + "\n" + dog + "\n")), kWords);
  EXPECT_THAT(Parse("3 2\n" + cat + dog), HasSubstr("truncated"));
  EXPECT_THAT(Parse("1 2\n" + cat + dog), HasSubstr("12 bytes follow"));
  // The value's bytes start with a digit and a newline.
  EXPECT_EQ(Parse("1 1\na 5\n\x80\x3f"), "\"a\": 1.0003115");
}

TEST_F(TextTest, Word2vecBinaryNeedsNoLineBreaks) {
  constexpr int kRows = 20;
  constexpr size_t kWidth = kLongestLine / 16 / sizeof(float);
  std::string file = fmt::format("{} {}\n", kRows, kWidth);
  for (int i = 0; i < kRows; ++i) {
    file += fmt::format("w{} {}", i, std::string(kWidth * sizeof(float), '\0'));
  }
  WriteFile("data", file);
  EXPECT_EQ(Must(Read("data")).keys.size(), kRows);
}

RC_GTEST_PROP(Lines, FindsTheFirstLineThatIsTooLong, ()) {
  const auto lengths =
      *rc::gen::container<std::vector<size_t>>(rc::gen::inRange<size_t>(0, 12));
  const auto longest = *rc::gen::inRange<size_t>(1, 12);
  std::string text;
  for (const size_t length : lengths) text += std::string(length, 'x') + '\n';
  if (!text.empty() && *rc::gen::arbitrary<bool>()) text.pop_back();

  const Lines lines(Must(Tensor::Borrow(DType::kUInt8, {std::ssize(text)},
                                        std::as_bytes(std::span(text)))));
  const auto first = std::ranges::find_if(
      lengths, [&](size_t length) { return length > longest; });
  const std::string expected =
      first == lengths.end()
          ? ""
          : fmt::format("line {} is longer than {} B",
                        first - lengths.begin() + 1, longest);
  RC_ASSERT(std::string(lines.CheckLengths(longest).message()) == expected);
}

TEST_F(TextTest, ReadsDelimitedWords) {
  ExpectAllRead(
      {"cat,0.5,-1.25\ndog,2.5,0.75\n", "cat\t0.5\t-1.25\ndog\t2.5\t0.75\n",
       "cat|0.5|-1.25\ndog|2.5|0.75\n",
       "sep=;\nTier;a;b\ncat;0,5;-1,25\ndog;2,5;0,75\n",
       "cat,\"0,5\",\"-1,25\"\ndog,\"2,5\",\"0,75\"\n",
       "Pets,,\n,,\nname,x,y\n,-,-\ncat,0.5,-1.25,\ndog,2.5,0.75,\n,,\n",
       ("\"id\",\"x\",\"y\"\n\"cat\",\"0.5\",\"-1.25\"\n\"dog\", \"2.5\", "
        "\"0.75\"\n"),
       "x,y\ncat,0.5,-1.25\ndog,2.5,0.75\n",
       "word,0,1\ncat,0.5,-1.25\ndog,2.5,0.75\n",
       ",word,d0,d1\n0,cat,0.5,-1.25\n1,dog,2.5,0.75\n",
       "d10, d9, pet\n-1.25, 0.5, cat\n0.75, 2.5, dog\n",
       "pet,x,y,note\ncat,0.5,-1.25,ok\ndog,2.5,0.75,ok\n",
       "id,text,vec\ncat,\"a,\nb\",\"[0.5, -1.25]\"\ndog,c,\"[2.5, 0.75]\"\n",
       "id,vec\ncat,\"[ 0.5\n -1.25]\"\ndog,[2.5  0.75]\n",
       "cat\t0.5,-1.25\ndog\t2.5,0.75\n", "cat,0.5 -1.25\ndog,2.5 0.75\n",
       "cat\t{0.5,-1.25}\ndog\ttensor([2.5, 0.75], device='cuda:0')\n",
       "cat\t[np.float32(0.5), np.float32(-1.25)]\ndog\t(2.5, 0.75)\n"},
      kWords);
}

TEST_F(TextTest, ReadsDelimitedIdsAndDenseRows) {
  ExpectAllRead(
      {"17,0.5,-1.25\n4,2.5,0.75\n", "x,y,movieId\n0.5,-1.25,17\n2.5,0.75,4\n",
       "sku,d0,d1\n17,0.5,-1.25\n4,2.5,0.75\n",
       ",0,1\n17,0.5,-1.25\n4,2.5,0.75\n",
       "# id x y\n17 0.5 -1.25\n4 2.5 0.75\n", "17,[0.5 -1.25]\n4,[2.5 0.75]\n",
       "17,[0.5, -1.25]\n4, [2.5,0.75]\n",
       "v,id\n[0.5 -1.25],17\n[2.5 0.75],4\n"},
      kIds);
  ExpectAllRead(
      {"0.5,-1.25\n2.5,0.75\n", "0.5\t-1.25\n2.5\t0.75\n",
       "5.0e-01 -1.25e+00\n2.5e+00 7.5e-01\n", "x,y\n0.5,-1.25\n2.5,0.75\n",
       "0,1\n0.5,-1.25\n2.5,0.75\n", "[0.5, -1.25]\n[2.5, 0.75]\n"},
      kDense);
  EXPECT_EQ(Parse("0.5\nnan\n-inf\n"), "0.5 | nan | -inf");
}

TEST_F(TextTest, KeepsDelimitedKeysAsTheyAre) {
  EXPECT_EQ(Parse("id,x\n a ,1\n\"b,\"\"c\"\"\",2\n\"d\ne\",3\n5\" disk,4\n"),
            R"(" a ": 1 | "b,\"c\"": 2 | "d\x0ae": 3 | "5\" disk": 4)");
  EXPECT_EQ(Parse("\"\t1\n.\"\t2\n"), R"("\"": 1 | ".\"": 2)");
  EXPECT_EQ(Parse("id,x\n007,1\n7,2\n"), R"("007": 1 | "7": 2)");
  EXPECT_EQ(Parse("id,x\n18446744073709551614,1\n-1,2\n"), "-2: 1 | -1: 2");
  EXPECT_EQ(Parse("id,x\n007 ,1\n", {.key_types = {"t=integer"}}), "7: 1");
  EXPECT_EQ(Parse("id,x\n7,1\n", {.key_types = {"t=string"}}), "\"7\": 1");
}

TEST_F(TextTest, EachDoubtNamesTheFlagThatSettlesIt) {
  const char* text = "1,2\n3,4\n";
  EXPECT_THAT(Parse(text), HasSubstr("line 1: the whole numbers in column 1"));
  EXPECT_EQ(Parse(text, {.key_columns = {"t=1"}}), "1: 2 | 3: 4");
  EXPECT_EQ(Parse(text, {.key_columns = {"t=none"}}), "1 2 | 3 4");
  EXPECT_EQ(Parse(text, {.delimiters = {"t=semicolon"}}), "1.2 | 3.4");
  EXPECT_THAT(Parse("7.0,0.5\n8.0,1.5\n9.0,2.5\n"),
              HasSubstr("--key-column t=none"));

  text = "user_id,item_id,d0,d1\n1,7,0.5,1.5\n2,8,2.5,3.5\n";
  EXPECT_THAT(Parse(text), HasSubstr("--key-column t=COLUMN"));
  EXPECT_EQ(Parse(text, {.key_columns = {"t=item_id"}}),
            "7: 0.5 1.5 | 8: 2.5 3.5");

  text = "pet,0,1\ncat,0.5,-1.25\ndog,2.5,0.75\n";
  EXPECT_THAT(Parse(text), HasSubstr("--header-lines t=1 for a header"));
  EXPECT_EQ(Parse(text, {.header_lines = {"t=1"}}), kWords);

  text = "Export,2024\ncat,0.5,-1.25\ndog,2.5,0.75\n";
  EXPECT_THAT(Parse(text), HasSubstr("--header-lines t=COUNT"));
  EXPECT_EQ(Parse(text, {.header_lines = {"t=1"}}), kWords);

  text = "id,price,d0,d1\n17,9.99,0.5,-1.25\n4,1.5,2.5,0.75\n";
  EXPECT_THAT(Parse(text), HasSubstr("FILE:FIRST..LAST"));
  EXPECT_EQ(Parse(text, {}, ":d0..d1"), kIds);

  text = "id,a,b\n17,[1 2],[0.5 -1.25]\n4,[3 4],[2.5 0.75]\n";
  EXPECT_THAT(Parse(text), HasSubstr("FILE:COLUMN"));
  EXPECT_EQ(Parse(text, {}, ":b"), kIds);
  EXPECT_THAT(Parse(text, {}, ":c"), HasSubstr("no column \"c\""));

  for (const char* id : {"1.2E+17", "12.0", " 12", ""}) {
    EXPECT_THAT(Parse(fmt::format("id,x\n5,0.5\n{},1.5\n", id)),
                HasSubstr("line 3: the keys are numbers, but"));
  }
}

TEST_F(TextTest, AnEngineGivesAdviceThatItsUserCanFollow) {
  SetWording({});
  struct Doubt {
    const char* text;
    const char* advice;
    const char* followed;
    std::string suffix;
  };
  for (const Doubt& doubt : std::vector<Doubt>{
           {"1,2\n3,4\n", "name that column \"id\"", "id,x\n1,2\n3,4\n"},
           {"1,2\n3,4\n", "FILE:FIRST..LAST", "1,2\n3,4\n", ":1..2"},
           {"pet,0,1\na,0.5,1.5\n", "a header of names",
            "pet,x,y\na,0.5,1.5\n"},
           {"Export,2024\na,0.5,1.5\nb,2.5,3.5\n", "remove any lines above",
            "a,0.5,1.5\nb,2.5,3.5\n"},
           {"id,x\na,\nb,0.5\n", "fill it in or remove it", "id,x\nb,0.5\n"},
           {"a_id,b_id,x\n1,7,0.5\n", "remove all but one", "b_id,x\n7,0.5\n"},
           {"id,x\n5,0.5\n 12,1.5\n", "remove the spaces",
            "id,x\n5,0.5\n12,1.5\n"}}) {
    WriteFile("data", doubt.text);
    const absl::Status refusal = Engine::FromFiles({{"t", "data"}}).status();
    EXPECT_THAT(refusal,
                Fails(absl::StatusCode::kInvalidArgument, doubt.advice));
    EXPECT_THAT(refusal.ToString(), ::testing::Not(HasSubstr("--")));
    WriteFile("data", doubt.followed);
    EXPECT_THAT(Engine::FromFiles({{"t", "data" + doubt.suffix}}).status(),
                IsOk());
  }
}

TEST_F(TextTest, RefusesBrokenDelimitedText) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"id,x,y\n1,0.5,1.5\n2,0.5\n",
       "line 3: it has 2 cells, but the header has 3"},
      {"a,1,2\nb,3,4,5\nc,6,7\n", "line 2: it has 4 cells"},
      {"id,x,y\na,0.5,\nb,1.5,2.5\n",
       "line 2: column \"y\": a value is missing"},
      {"id,x,y\na,0.5,1 kg\nb,1.5,2 kg\n", "\"1 kg\" is not a number"},
      {"id,x,y\na,0.5,n/a\nb,1.5,2.5\n", "\"n/a\" is not a number"},
      {"id,d0,d1\na,0.5,n/a\nb,1.5,n/a\n", "\"n/a\" is not a number"},
      {"a;0,5;1,5\nb;0.5;1,5\n", "line 2: column 2: \"0.5\" does not use ','"},
      {"id,x,y\na,(0.5),1.5\nb,(2.5),3.5\n", "\"(0.5)\" is not a number"},
      {"id,v\na,[0.5 ... 1.5]\n", "\"...\" stands for values"},
      {"id,v\na,[1 2]\nb,[1 2 3]\n", "line 3: its vector has 3 values"},
      {"id,v\na,[1 2]\nb,[1 2\n", "closing bracket"},
      {"id;v\na;[0,5 1,5]\n", "has commas"},
      {"\",1\na,2\n5\",3\n", "runs on over other rows"},
      {"0.5,1.5\n,\n2.5,3.5\n", "line 2 has only empty cells"},
      {"id,x,y\n", "no rows of numbers"},
      {"", "the file is empty"},
      {"\x01\0\0\0\x02"s, "neither text nor"},
      {"\xff\xfe\x00\xd8"s, "UTF-16"},
      {Gzip("a 1 2\n").substr(0, 15), "gzip data is truncated"},
      {Gzip("a 1 2\n") + "more", "gzip data is damaged"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(Parse(text), HasSubstr(message)) << text;
  }
}

TEST_F(TextTest, ReadsTheUnicodeMinusSign) {
  EXPECT_EQ(Parse("cat 0.5 \u22121.25\ndog 2.5 0.75\n"), kWords);
  EXPECT_EQ(Parse("cat,[0.5 \u22121.25]\ndog,[2.5 0.75]\n"), kWords);
  EXPECT_EQ(Parse("\u22120.5\t\u22121\n0.5\t\u22122\n"), "-0.5 -1 | 0.5 -2");
  EXPECT_THAT(Parse("id,x\na,1\nb,\u2212-1\n"), HasSubstr("is not a number"));
}

TEST_F(TextTest, DoesNotTakeARowWithoutValuesForATitle) {
  for (const char* text : {"x,y\n,\n0.5,1.5\n", "x\ty\n\t\n0.5\t1.5\n",
                           "\nNA,NA\n0.5,1.5\n", "id,x,y\na,,\nb,0.5,1.5\n",
                           "id,v\na,[]\nb,[1 2]\n", "id\tx\n\"a\nb\"\t0.5\n"}) {
    EXPECT_THAT(Parse(text), HasSubstr("--header-lines t=2")) << text;
  }
  EXPECT_EQ(
      Parse("Pets,,\ncat,0.5,-1.25\ndog,2.5,0.75\n", {.header_lines = {"t=1"}}),
      kWords);
  EXPECT_THAT(Parse("0.5\t1.5\n\t\n2.5\t3.5\n"),
              HasSubstr("line 2 has only empty cells"));
  EXPECT_EQ(Parse("0.5\t-1.25\n2.5\t0.75\n\t\n"), kDense);
}

TEST_F(TextTest, TellsColumnsByNumberAndByName) {
  const char* text = "0,1,2\n17,0.5,-1.25\n4,2.5,0.75\n";
  EXPECT_EQ(Parse(text, {.header_lines = {"t=1"}, .key_columns = {"t=1"}}),
            kIds);
  EXPECT_EQ(
      Parse(text, {.header_lines = {"t=1"}, .key_columns = {"t=0"}}, ":1..2"),
      kIds);
  EXPECT_EQ(Parse("id,label,x,y\n17,3,0.5,-1.25\n4,1,2.5,0.75\n"), kIds);
}

std::string WithKeys(std::string_view keys, const std::string& name = "keys",
                     const std::string& suffix = "") {
  WriteFile(name, keys);
  return Parse("0.5\t-1.25\n2.5\t0.75\n", {.keys = {"t=" + name + suffix}});
}

TEST_F(TextTest, TakesKeysFromLinesAndFromProjectorMetadata) {
  for (const std::string& keys :
       {"cat\ndog"s,
        "\xef\xbb\xbf"
        "cat\r\n\r\ndog\r\n \r\n"s,
        Utf16("cat\ndog\n"), Gzip("cat\ndog\n"),
        "word\tcount\ncat\t9\ndog\t8\n"s, "\tpet\n0\tcat\n1\tdog\n"s,
        "cat\t-1.5\ndog\t-2.5\n"s, "cat\t\ndog\t\n"s,
        "Pets\n\t\ncount\tword\n9\tcat\n8\tdog\n"s, "n;word\n9;cat\n8;dog\n"s,
        "\t0\n0\tcat\n1\tdog\n"s, "key\ncat\ndog\n"s}) {
    EXPECT_EQ(WithKeys(keys), kWords) << keys;
  }
  EXPECT_EQ(WithKeys("17\n4\n"), kIds);
  EXPECT_EQ(WithKeys("Boise,ID\nReno,NV\n"),
            R"("Boise,ID": 0.5 -1.25 | "Reno,NV": 2.5 0.75)");
  EXPECT_EQ(WithKeys("item_id\n17\n4\n", "keys.csv"), kIds);
  EXPECT_EQ(WithKeys("cat\t1\ndog\t2\n", "keys", ":1"), kWords);
  EXPECT_EQ(WithKeys("id\ndog\n"), R"("id": 0.5 -1.25 | "dog": 2.5 0.75)");
  EXPECT_EQ(WithKeys("title,id\n\"a, b\",17\nc,4\n", "keys.csv"), kIds);
  EXPECT_EQ(WithKeys("a\tb\nx\tcat\ny\tdog\n", "keys", ":b"), kWords);
  EXPECT_EQ(WithKeys("x\tcat\ny\tdog\n", "keys", ":2"), kWords);
  EXPECT_EQ(WithKeys("pet\ncat\ndog\n", "keys", ":pet"), kWords);
  EXPECT_EQ(WithKeys("a, b\n \n"), R"("a, b": 0.5 -1.25 | " ": 2.5 0.75)");

  EXPECT_THAT(WithKeys("pet\ncat\ndog\n"), HasSubstr("FILE:\"pet\""));
  EXPECT_THAT(WithKeys("cat\n\n"),
              HasSubstr("\"keys\": it has 1 keys for 2 rows"));
  EXPECT_THAT(WithKeys("word\tn\ncat\t9\n"), HasSubstr("1 keys for 2 rows"));
  EXPECT_THAT(WithKeys("word\tkind\na\tx\ncat\ty\ndog\tz\n"),
              HasSubstr("3 keys for 2 rows"));
  EXPECT_THAT(WithKeys("", "keys.csv"), HasSubstr("0 keys for 2 rows"));
  EXPECT_THAT(WithKeys("17.0\n4.0\n"), HasSubstr("--key-type t=string"));
  EXPECT_THAT(Parse("a 1 2\n", {.keys = {"t=keys"}}),
              HasSubstr("keys of its own"));
}

std::string ToDelete(std::string_view text, KeyType type,
                     const std::string& location = "keys") {
  WriteFile(location.substr(0, location.find(':')), text);
  const absl::StatusOr<Keys> keys =
      flags::ReadKeys(location, {.text = {.key_type = type}, .deleting = true});
  if (!keys.ok()) return std::string(keys.status().message());
  std::string list;
  for (int64_t i = 0; i < keys->size(); ++i) {
    list += type == KeyType::kString ? fmt::format("<{}>", keys->StringAt(i))
                                     : fmt::format("<{}>", keys->IntegerAt(i));
  }
  return list;
}

TEST_F(TextTest, ReadsIdsToDelete) {
  constexpr KeyType kType = KeyType::kInteger;
  for (const char* location : {"keys", "keys.csv"}) {
    for (const char* text :
         {"17 \n  \n4\n", "\nitem_id\n17\n4\n", ",id\n0,17\n1,4\n",
          "Retired items\n\ntitle;id\na;17\nb;4\n"}) {
      EXPECT_EQ(ToDelete(text, kType, location), "<17><4>") << text;
    }
    EXPECT_THAT(ToDelete("17\n4.5\n", kType, location), HasSubstr("line 2"));
  }
  for (const char* text : {"17,4,5\n", "user_id,item_id\n17,4\n"}) {
    EXPECT_THAT(ToDelete(text, kType, "keys.csv"), HasSubstr("FILE:NUMBER"));
  }
  EXPECT_EQ(ToDelete("1,x\n4,y\n", kType, "keys.csv:1"), "<1><4>");
}

TEST_F(TextTest, GuessesAtNoWordToDelete) {
  constexpr KeyType kType = KeyType::kString;
  EXPECT_EQ(ToDelete("-1\n \n007\n", kType), "<-1><007>");
  EXPECT_THAT(ToDelete("cat\tpet\ncod\tfood\n", kType),
              HasSubstr("FILE:NUMBER"));
  for (const std::string name : {"keys", "keys.csv"}) {
    EXPECT_THAT(ToDelete("word\ncat\n", kType, name),
                HasSubstr("could be a header or a key"));
    EXPECT_EQ(ToDelete("word\ncat\n", kType, name + ":word"), "<cat>");
    EXPECT_EQ(ToDelete("word\ncat\n", kType, name + ":1"), "<word><cat>");
  }
}

TEST_F(FilesTest, ARenameOrADeletionDoesNotChangeAMappedFile) {
  WriteFile("data", "old");
  const Tensor mapped = Must(Tensor::MapFile("data"));
  WriteFile("new", "newer");
  std::filesystem::rename("new", "data");
  EXPECT_TRUE(CheckUnchanged(mapped).ok());
  std::filesystem::remove("data");
  EXPECT_TRUE(CheckUnchanged(mapped).ok());
  EXPECT_EQ(AsText(mapped), "old");
}

TEST_F(TextTest, LargeTablesSpillToAMappedFile) {
  constexpr int kRows = 150'000;
  std::string text;
  for (int i = 0; i < kRows; ++i) text += fmt::format("word{0} {0} 0.5\n", i);
  WriteFile("big", Gzip(text));
  const TableData table = Must(Read("big"));
  EXPECT_TRUE(table.parts[0].IsMapped());
  EXPECT_TRUE(table.keys.text.IsMapped());
  ASSERT_EQ(table.keys.size(), kRows);
  for (int i = 0; i < kRows; i += 997) {
    EXPECT_EQ(table.keys.StringAt(i), fmt::format("word{}", i));
    EXPECT_EQ(table.parts[0].values<float>()[2 * i], i);
  }
}

RC_GTEST_FIXTURE_PROP(
    FilesTest, AnyKeysAndValuesSurviveQuotedCsv,
    (const std::vector<std::pair<std::string, float>>& rows)) {
  RC_PRE(!rows.empty());
  const char delimiter = *rc::gen::element(',', ';', '\t', '|');
  std::string text = fmt::format("id{}x\n", delimiter);
  std::vector<std::string> keys;
  std::vector<float> values;
  for (auto [key, value] : rows) {
    std::erase_if(key, [](char c) { return c == '\n' || c == '\r'; });
    keys.push_back("k" + key);
    values.push_back(value);
    text += fmt::format("\"k{}\"{}{:.9g}\n",
                        absl::StrReplaceAll(key, {{"\"", "\"\""}}), delimiter,
                        value);
  }
  WriteFile("data", text);
  const TableData table = Must(Read("data"));
  RC_ASSERT(std::ranges::equal(table.parts[0].values<float>(), values));
  for (size_t i = 0; i < keys.size(); ++i) {
    RC_ASSERT(std::string(table.keys.StringAt(i)) == keys[i]);
  }
}

}  // namespace
}  // namespace rowcall

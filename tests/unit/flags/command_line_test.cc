#include "flags/command_line.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "flags/program.h"
#include "flags/shared_flags.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall::flags {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CommandLineTest : public ::testing::Test {
 protected:
  absl::Status Parse(std::vector<std::string> arguments) {
    CommandLine line("program", "", std::move(arguments));
    line.Add("IDS", Text(&ids_), "").Optional();
    line.Add("--name", "S", Text(&name_), "");
    line.Add("--the-count", "N", Integer(&count_, 1, 9), "");
    line.Add("--seed", "N", Integer(&seed_), "");
    line.Add("--wait", "D", Duration(&wait_), "");
    line.Add("--ratio", "R", Number(&ratio_, 0, 1), "");
    line.Add("--peers", "A", Addresses(&peers_), "");
    line.Add("--json", &json_, "");
    AddTableFlags(line, &tables_);
    line.ReadEnvironment();
    line.ReadConfigFile();
    return line.Parse();
  }

  std::string UsageErrorOf(std::vector<std::string> arguments) {
    const absl::Status status = Parse(std::move(arguments));
    EXPECT_TRUE(IsUsageError(status)) << status;
    return std::string(status.message());
  }

  static std::string WriteConfig(const std::string& text) {
    std::string path =
        ::testing::TempDir() + "flags" + std::to_string(getpid()) + ".conf";
    std::ofstream(path) << text;
    return path;
  }

  std::string ids_;
  std::string name_ = "unset";
  int count_ = 1;
  uint64_t seed_ = 0;
  absl::Duration wait_;
  double ratio_ = 0;
  std::vector<std::string> peers_ = {"default:1"};
  bool json_ = false;
  TableFlags tables_;
};

TEST_F(CommandLineTest, StoresEachKindOfValue) {
  ASSERT_THAT(Parse({"--the-count=3", "--seed", "18446744073709551615",
                     "--wait", "1.5", "--json", "--peers", "a:1, [::1]:2",
                     "--peers", "b:3", "--table", "t=a.npy,b.npy", "--table",
                     "[u]", "--parts-strategy", "div", "[[1],[2]]"}),
              IsOk());
  EXPECT_EQ(count_, 3);
  EXPECT_EQ(seed_, UINT64_MAX);
  EXPECT_EQ(wait_, absl::Milliseconds(1500));
  EXPECT_TRUE(json_);
  EXPECT_THAT(peers_, ElementsAre("a:1", "[::1]:2", "b:3"));
  EXPECT_THAT(tables_.tables, ElementsAre("t=a.npy,b.npy", "[u]"));
  EXPECT_EQ(tables_.parts_strategy, Strategy::kDiv);
  EXPECT_EQ(ids_, "[[1],[2]]");
}

TEST_F(CommandLineTest, NegativeNumbersAreNotFlags) {
  ASSERT_THAT(Parse({"-1,2", "--name", "-3"}), IsOk());
  EXPECT_EQ(ids_, "-1,2");
  EXPECT_EQ(name_, "-3");
  ASSERT_THAT(Parse({"--", "--json"}), IsOk());
  EXPECT_EQ(ids_, "--json");
}

TEST_F(CommandLineTest, AnEmptyValueDoesNotTakeTheNextArgument) {
  ASSERT_THAT(Parse({"--name=", "7"}), IsOk());
  EXPECT_EQ(name_, "");
  EXPECT_EQ(ids_, "7");
}

TEST_F(CommandLineTest, MistakesNameTheFlagAndTheValue) {
  EXPECT_EQ(UsageErrorOf({"--the-count", "10"}),
            R"(--the-count: "10" is not a whole number from 1 to 9)");
  EXPECT_THAT(UsageErrorOf({"--seed", "-1"}), HasSubstr("--seed: \"-1\""));
  EXPECT_THAT(UsageErrorOf({"--ratio", "nan"}), HasSubstr("--ratio: \"nan\""));
  EXPECT_THAT(UsageErrorOf({"--wait", "-1s"}), HasSubstr("not a duration"));
  EXPECT_THAT(UsageErrorOf({"--peers", "a:1,b"}), HasSubstr("\"b\" is not a"));
  EXPECT_THAT(UsageErrorOf({"--peers", "a:65536"}), HasSubstr("HOST:PORT"));
  EXPECT_THAT(UsageErrorOf({"--parts-strategy=x"}), HasSubstr("mod, div"));
  EXPECT_EQ(UsageErrorOf({"--nmae", "x"}), R"(unknown flag "--nmae")");
  EXPECT_EQ(UsageErrorOf({"1", "2"}), R"(extra argument "2")");
  EXPECT_EQ(UsageErrorOf({"--name"}), "--name needs a value");
  EXPECT_EQ(UsageErrorOf({"--name=a", "--name=b"}),
            "--name is given more than once");
}

TEST_F(CommandLineTest, TypedFlagsOutrankTheEnvironmentAndThatTheFile) {
  const std::string path = WriteConfig(
      "\xef\xbb\xbf# note\r\nname = file\r\nthe_count=2\n\nseed = '5'\njson\n"
      "keys = a=my keys,1.txt\nkeys = b=c\n");
  setenv("ROWCALL_NAME", "environment", 1);
  setenv("ROWCALL_THE_COUNT", "4", 1);
  setenv("ROWCALL_TABLE", "a=1,2; b=3", 1);
  EXPECT_THAT(Parse({"--name", "typed", "--config", path}), IsOk());
  for (const char* name :
       {"ROWCALL_NAME", "ROWCALL_THE_COUNT", "ROWCALL_TABLE"}) {
    unsetenv(name);
  }
  std::remove(path.c_str());
  EXPECT_EQ(name_, "typed");
  EXPECT_EQ(count_, 4);
  EXPECT_EQ(seed_, 5);
  EXPECT_TRUE(json_);
  EXPECT_THAT(tables_.tables, ElementsAre("a=1,2", "b=3"));
  EXPECT_THAT(tables_.keys, ElementsAre("a=my keys,1.txt", "b=c"));
}

TEST_F(CommandLineTest, AConfigFileMayEndItsLinesInCr) {
  const std::string path = WriteConfig("# note\rthe-count = 5\rjson\n");
  EXPECT_THAT(Parse({"--config", path}), IsOk());
  std::remove(path.c_str());
  EXPECT_EQ(count_, 5);
  EXPECT_TRUE(json_);
}

TEST_F(CommandLineTest, ABadConfigFileIsRefused) {
  const std::string path = WriteConfig("json\nnmae = x\n");
  EXPECT_THAT(UsageErrorOf({"--config", path}), HasSubstr("line 2"));
  std::remove(path.c_str());
  EXPECT_THAT(UsageErrorOf({"--config", path}), HasSubstr("No such file"));
}

TEST(PassingOnTest, KeepsAllButTheNamedFlags) {
  int shards = 0;
  CommandLine line("up", "", {"--a", "1", "--shards", "3", "--b=2", "--c"});
  line.Add("--shards", "N", Integer(&shards), "");
  line.AllowUnknownFlags();
  ASSERT_THAT(line.Parse(), IsOk());
  EXPECT_EQ(shards, 3);
  EXPECT_THAT(line.ArgumentsWithout({"--shards"}),
              ElementsAre("--a", "1", "--b=2", "--c"));
}

}  // namespace
}  // namespace rowcall::flags

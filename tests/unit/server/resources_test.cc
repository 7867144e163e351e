#include "server/resources.h"

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "server/flags.h"

namespace rowcall {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kGiB = int64_t{1} << 30;

class CgroupTest : public testing::Test {
 protected:
  CgroupTest() {
    std::string name = testing::TempDir() + "cgroup.XXXXXX";
    root_ = mkdtemp(name.data());
  }
  ~CgroupTest() override { fs::remove_all(root_); }

  void Write(const fs::path& path, const std::string& text) {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }

  void Expect(int cpus, int64_t memory_bytes) {
    const Resources found = WithinCgroups({16, 64 * kGiB}, root_);
    EXPECT_EQ(found.cpus, cpus);
    EXPECT_EQ(found.memory_bytes, memory_bytes);
  }

 private:
  fs::path root_;
};

TEST_F(CgroupTest, WithoutLimitsTheMachineCounts) {
  Expect(16, 64 * kGiB);
  Write("proc/self/cgroup", "0::/");
  Write("sys/fs/cgroup/memory.max", "max");
  Write("sys/fs/cgroup/cpu.max", "max 100000");
  Expect(16, 64 * kGiB);
}

TEST_F(CgroupTest, Version2TakesTheTightestAncestorAndRoundsCpusUp) {
  Write("proc/self/cgroup", "0::/pods/pod:1/server");
  Write("sys/fs/cgroup/pods/memory.max", std::to_string(8 * kGiB));
  Write("sys/fs/cgroup/pods/pod:1/memory.max", std::to_string(2 * kGiB));
  Write("sys/fs/cgroup/pods/pod:1/server/memory.max", "max");
  Write("sys/fs/cgroup/pods/pod:1/server/cpu.max", "250000 100000");
  Expect(3, 2 * kGiB);
}

TEST_F(CgroupTest, Version1InAContainerHasItsGroupAtTheTop) {
  Write("proc/self/cgroup", "5:memory:/docker/f00\n4:cpu,cpuacct:/docker/f00");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(kGiB));
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "10000");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  Expect(1, kGiB);
}

TEST_F(CgroupTest, Version1SpellsNoLimitWithNumbers) {
  Write("proc/self/cgroup", "5:memory:/\n4:cpu:/");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Expect(16, 64 * kGiB);
}

ServerOptions Sized(const Resources& resources,
                    std::vector<std::string> arguments = {}) {
  arguments.emplace_back("--repository=repo");
  flags::CommandLine line("rowcall-server", "", arguments);
  return ParseServerFlags(line, resources).value().options;
}

TEST(SizingTest, ALargeContainerKeepsFixedRoomForRequests) {
  const ServerOptions options = Sized({8, 64 * kGiB});
  EXPECT_EQ(options.threads, 8);
  EXPECT_EQ(options.max_bytes_in_flight, kGiB);
  EXPECT_EQ(options.limits.max_reply_bytes, 512 * kMiB);
  EXPECT_EQ(options.versions.memory_limit, 62 * kGiB - 64 * kMiB);
}

TEST(SizingTest, ASmallContainerGetsSmallerLimits) {
  const ServerOptions options = Sized({1, 1000 * kMiB});
  EXPECT_EQ(options.max_bytes_in_flight, 100 * kMiB);
  EXPECT_EQ(options.max_request_bytes, 100 * kMiB);
  EXPECT_EQ(options.limits.max_reply_bytes, 100 * kMiB);
  EXPECT_EQ(options.versions.memory_limit, 736 * kMiB);
}

TEST(SizingTest, FlagsWin) {
  const ServerOptions options =
      Sized({8, kGiB},
            {"--threads=2", "--memory-limit=0", "--max-bytes-in-flight=4GiB"});
  EXPECT_EQ(options.threads, 2);
  EXPECT_EQ(options.versions.memory_limit, 0);
  EXPECT_EQ(options.max_bytes_in_flight, 4 * kGiB);
}

}  // namespace
}  // namespace rowcall

#include "server/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

namespace rowcall {
namespace {

namespace fs = std::filesystem;

// 0 if the file is missing or says "max".
int64_t ReadNumber(const fs::path& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

void ApplyGroup(const fs::path& group, Resources& resources) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (const int64_t bytes = ReadNumber(group / name); bytes > 0) {
      resources.memory_bytes = std::min(resources.memory_bytes, bytes);
    }
  }
  int64_t quota = ReadNumber(group / "cpu.cfs_quota_us");
  int64_t period = ReadNumber(group / "cpu.cfs_period_us");
  std::ifstream(group / "cpu.max") >> quota >> period;
  if (quota > 0 && period > 0) {
    resources.cpus = static_cast<int>(
        std::min<int64_t>(resources.cpus, (quota + period - 1) / period));
  }
}

}  // namespace

Resources MachineResources() {
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : static_cast<int>(std::thread::hardware_concurrency());
  return {.cpus = std::max(cpus, 1),
          .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
}

Resources WithinCgroups(Resources resources, const fs::path& root) {
  // Each line is ID:CONTROLLERS:PATH, with no controllers in version 2.
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(groups, id, ':') &&
         std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    // A container may see its own group at the top, whatever the path says.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    ApplyGroup(group, resources);
    for (const fs::path& step : fs::path(path).relative_path()) {
      group /= step;
      ApplyGroup(group, resources);
    }
  }
  return resources;
}

}  // namespace rowcall

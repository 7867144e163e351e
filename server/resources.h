#ifndef ROWCALL_SERVER_RESOURCES_H_
#define ROWCALL_SERVER_RESOURCES_H_

#include <cstdint>
#include <filesystem>

namespace rowcall {

// What this process may use.
struct Resources {
  int cpus = 1;
  int64_t memory_bytes = 0;
};

// The CPUs that the process may run on, and the machine's memory.
Resources MachineResources();

// Lowers `resources` to the limits of the process's control groups (version 1
// or 2) and their ancestors. /proc and /sys are looked for under `root`.
Resources WithinCgroups(Resources resources,
                        const std::filesystem::path& root = "/");

}  // namespace rowcall

#endif  // ROWCALL_SERVER_RESOURCES_H_

// Reads one table file as `--table` does, and prints the seconds that took and
// the number of rows. bench_import.py runs it.

#include <chrono>
#include <cstdio>

#include "core/base/status.h"
#include "core/formats/source.h"
#include "fmt/core.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: read_table FILE\n");
    return 2;
  }
  const auto start = std::chrono::steady_clock::now();
  const auto tables =
      rowcall::ReadTables({{"t", {.parts = {{.path = argv[1]}}}}});
  const std::chrono::duration<double> took =
      std::chrono::steady_clock::now() - start;
  if (!tables.ok()) {
    fmt::print(stderr, "{}\n", rowcall::Message(tables.status()));
    return 1;
  }
  fmt::print("{} {}\n", took.count(), tables->at("t").parts[0].shape()[0]);
  return 0;
}

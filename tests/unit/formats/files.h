#ifndef ROWCALL_TESTS_UNIT_FORMATS_FILES_H_
#define ROWCALL_TESTS_UNIT_FORMATS_FILES_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "flags/table_flags.h"
#include "gtest/gtest.h"

namespace rowcall {

using flags::TableFlags;

// Runs a test in an empty folder of its own, with the programs' wording.
class FilesTest : public ::testing::Test {
 protected:
  FilesTest();
  ~FilesTest() override;

 private:
  std::filesystem::path previous_;
  std::string folder_;
};

void WriteFile(const std::string& path, std::string_view bytes);

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  const auto* start = reinterpret_cast<const char*>(values.data());
  return {start, start + values.size() * sizeof(T)};
}

std::string Gzip(std::string_view bytes);

// The table "t", read from `location` with the other flags.
absl::StatusOr<TableData> Read(const std::string& location,
                               TableFlags flags = {});

// A float32 table as `"cat": 1 2 | "dog": 3 4`, `7: 1 2` or `1 2 | 3 4`; or
// the error's message.
std::string Show(const absl::StatusOr<TableData>& table);

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_FORMATS_FILES_H_

#ifndef ROWCALL_TESTS_UNIT_REPOSITORY_SUPPORT_H_
#define ROWCALL_TESTS_UNIT_REPOSITORY_SUPPORT_H_

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/repository/loader.h"
#include "core/repository/publish.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {

using Code = absl::StatusCode;

// A test table: each key's row is one value repeated. The string key for 7 is
// "key 7".
using Rows = std::map<int64_t, float>;

// Keys [0, count), with the values `stamp`, `stamp + 1` and so on.
Rows Sequence(int64_t count, float stamp = 0);

template <typename T>
Tensor TensorOf(DType dtype, const Dims& shape, const std::vector<T>& values) {
  return Must(
      Must(Tensor::Borrow(dtype, shape, std::as_bytes(std::span(values))))
          .Clone());
}

Keys MakeKeys(KeyType type, const std::vector<int64_t>& keys);
TableData MakeTable(const Rows& rows, KeyType type = KeyType::kDense,
                    int64_t width = 2);

// What the shard holds of the keys [0, limit) of a table of float32.
Rows ReadBack(const LoadedVersion& version, const std::string& table,
              int64_t limit = 100);

// Gives each test the path of a repository that does not exist yet.
class RepositoryTest : public testing::Test {
 protected:
  RepositoryTest();
  ~RepositoryTest() override;

  // Both are for the table "t", and return the version.
  uint64_t PublishRows(const Rows& rows, KeyType type = KeyType::kDense);
  uint64_t PublishChanges(const Rows& rows);

  absl::StatusOr<LoadedVersion> Load(uint64_t version,
                                     const Placement& placement = {},
                                     std::span<const LoadedVersion> held = {});
  std::vector<uint64_t> Versions();

  // These take paths within the model's folder, such as "1/manifest.json".
  std::string PathOf(const std::string& file) const;
  std::string ReadFile(const std::string& file) const;
  void WriteFile(const std::string& file, const std::string& text) const;
  void FlipByte(const std::string& file, size_t offset) const;
  std::set<std::string> ListFiles() const;

  std::string root_;
  ModelPath path_;
};

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_REPOSITORY_SUPPORT_H_

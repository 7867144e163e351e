#include "tests/unit/repository/support.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/base/status.h"
#include "core/formats/spill.h"
#include "core/repository/delta_keys.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

std::string StringKey(int64_t key) { return "key " + std::to_string(key); }

}  // namespace

Rows Sequence(int64_t count, float stamp) {
  Rows rows;
  for (int64_t key = 0; key < count; ++key) rows[key] = stamp++;
  return rows;
}

Keys MakeKeys(KeyType type, const std::vector<int64_t>& keys) {
  if (type == KeyType::kDense) return {};
  KeyCollector list(type);
  for (const int64_t key : keys) {
    EXPECT_THAT(
        type == KeyType::kString ? list.Add(StringKey(key)) : list.Add(key),
        IsOk());
  }
  return Must(list.Finish());
}

TableData MakeTable(const Rows& rows, KeyType type, int64_t width) {
  std::vector<int64_t> keys;
  std::vector<float> values;
  for (const auto& [key, value] : rows) {
    keys.push_back(key);
    values.insert(values.end(), width, value);
  }
  return {
      .parts = {TensorOf(DType::kFloat32, {std::ssize(rows), width}, values)},
      .keys = MakeKeys(type, keys)};
}

Rows ReadBack(const LoadedVersion& version, const std::string& table,
              int64_t limit) {
  const std::vector<TableInfo>& tables = version.snapshot->model->tables;
  const size_t index =
      std::ranges::find(tables, table, &TableInfo::name) - tables.begin();
  const TableShard& shard = *version.snapshot->tables.at(index);
  std::vector<float> values(FormatOf(tables[index]).width);
  Rows rows;
  for (int64_t key = 0; key < limit; ++key) {
    RowAddress address = nullptr;
    if (tables[index].key_type == KeyType::kString) {
      const std::string text = StringKey(key);
      const std::string_view view = text;
      shard.Resolve(std::span(&view, 1), &address);
    } else {
      shard.Resolve(std::span(&key, 1), &address);
    }
    if (address == nullptr) continue;
    std::memcpy(values.data(), address, values.size() * sizeof(float));
    EXPECT_EQ(values.front(), values.back()) << "key " << key;
    rows[key] = values.front();
  }
  return rows;
}

RepositoryTest::RepositoryTest()
    : root_(testing::TempDir() + "rowcall-repository-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) std::abort();
  path_.repository = root_ + "/repository";
}

RepositoryTest::~RepositoryTest() { std::filesystem::remove_all(root_); }

uint64_t RepositoryTest::PublishRows(const Rows& rows, KeyType type) {
  return Must(Publish(path_, {{{"t", MakeTable(rows, type)}}})).version;
}

uint64_t RepositoryTest::PublishChanges(const Rows& rows) {
  return Must(
             PublishDelta(path_, {{{"t", MakeTable(rows, KeyType::kInteger)}}}))
      .version;
}

absl::StatusOr<LoadedVersion> RepositoryTest::Load(
    uint64_t version, const Placement& placement,
    std::span<const LoadedVersion> held) {
  ASSIGN_OR_RETURN(const auto plan,
                   LoadPlan::Create(path_, version, placement, held));
  return plan->Load(2);
}

std::vector<uint64_t> RepositoryTest::Versions() {
  return Must(ListVersions(path_)).versions;
}

std::string RepositoryTest::PathOf(const std::string& file) const {
  return path_.repository + "/" + path_.model + "/" + file;
}

std::string RepositoryTest::ReadFile(const std::string& file) const {
  std::ostringstream text;
  text << std::ifstream(PathOf(file), std::ios::binary).rdbuf();
  return text.str();
}

void RepositoryTest::WriteFile(const std::string& file,
                               const std::string& text) const {
  std::ofstream(PathOf(file), std::ios::binary) << text;
}

void RepositoryTest::FlipByte(const std::string& file, size_t offset) const {
  std::string text = ReadFile(file);
  text.at(offset) ^= 1;
  WriteFile(file, text);
}

std::set<std::string> RepositoryTest::ListFiles() const {
  std::set<std::string> files;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(PathOf(""))) {
    if (entry.is_directory() && !std::filesystem::is_empty(entry)) continue;
    files.insert(entry.path().string().substr(PathOf("").size()));
  }
  files.erase(".lock");
  return files;
}

}  // namespace rowcall

#include "client/loadtest/expected_rows.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/repository/loader.h"
#include "core/storage/table_info.h"

namespace rowcall::loadtest {
namespace {

// Finds a key's row number with a plain hash map, unlike the servers.
class RowNumbers {
 public:
  RowNumbers(int64_t rows, Keys keys) : rows_(rows), keys_(std::move(keys)) {
    for (int64_t row = 0; row < keys_.size(); ++row) {
      if (keys_.type == KeyType::kString) {
        strings_.emplace(keys_.StringAt(row), row);
      } else {
        integers_.emplace(keys_.IntegerAt(row), row);
      }
    }
  }

  std::optional<int64_t> Find(const Key& key) const {
    if (const auto* text = std::get_if<std::string_view>(&key)) {
      return FindIn(strings_, *text);
    }
    const int64_t id = std::get<int64_t>(key);
    if (keys_.type != KeyType::kDense) return FindIn(integers_, id);
    return id >= 0 && id < rows_ ? std::optional(id) : std::nullopt;
  }

  void ForEach(absl::FunctionRef<void(const Key&)> visit) const {
    for (int64_t row = 0; keys_.type == KeyType::kDense && row < rows_; ++row)
      visit(row);
    for (const auto& [key, row] : integers_) visit(key);
    for (const auto& [key, row] : strings_) visit(key);
  }

 private:
  template <typename K>
  using Map = absl::flat_hash_map<K, int64_t, absl::Hash<K>, std::equal_to<>>;

  template <typename K>
  static std::optional<int64_t> FindIn(const Map<K>& map, const K& key) {
    const auto found = map.find(key);
    return found == map.end() ? std::nullopt : std::optional(found->second);
  }

  int64_t rows_;
  Keys keys_;
  Map<int64_t> integers_;
  Map<std::string_view> strings_;
};

// Rows read from the files that the servers were given.
class FileTable : public ExpectedTable {
 public:
  FileTable(const TableInfo& info, TableData data)
      : ExpectedTable(info),
        data_(std::move(data)),
        numbers_(info.rows, data_.keys),
        row_bytes_(FormatOf(info).bytes()),
        plain_(data_.parts.size() == 1 && data_.parts[0].IsContiguous()) {}

  bool Read(const Key& key, std::byte* out) const override {
    const std::optional<int64_t> row = numbers_.Find(key);
    if (!row) return false;
    if (!plain_) return ReadRows(data_, {&*row, 1}, out).ok();
    std::copy_n(data_.parts[0].data() + *row * row_bytes_, row_bytes_, out);
    return true;
  }

  void ForEachKey(absl::FunctionRef<void(const Key&)> visit) const override {
    numbers_.ForEach(visit);
  }

 private:
  TableData data_;
  RowNumbers numbers_;
  size_t row_bytes_;
  bool plain_;
};

// Rows of a generated table, computed again from its seed, so that checking
// them needs no file.
class SeededTable : public ExpectedTable {
 public:
  SeededTable(const TableInfo& info, const Keys& keys, Init init, uint64_t seed)
      : ExpectedTable(info),
        table_{FormatOf(info), init, seed},
        numbers_(info.rows, keys) {}

  bool Read(const Key& key, std::byte* out) const override {
    const std::optional<int64_t> row = numbers_.Find(key);
    if (row) MakeSyntheticRow(table_, *row, out);
    return row.has_value();
  }

  void ForEachKey(absl::FunctionRef<void(const Key&)> visit) const override {
    numbers_.ForEach(visit);
  }

 private:
  SyntheticTable table_;
  RowNumbers numbers_;
};

// Rows of a published version, loaded into this process.
class LoadedTable : public ExpectedTable {
 public:
  LoadedTable(const TableInfo& info, std::shared_ptr<const TableShard> rows)
      : ExpectedTable(info),
        rows_(std::move(rows)),
        row_bytes_(FormatOf(info).bytes()) {}

  bool Read(const Key& key, std::byte* out) const override {
    RowAddress row = nullptr;
    std::visit([&](auto id) { rows_->Resolve(std::span(&id, 1), &row); }, key);
    if (row != nullptr) std::copy_n(row, row_bytes_, out);
    return row != nullptr;
  }

  void ForEachKey(absl::FunctionRef<void(const Key&)> visit) const override {
    const auto list = [&](auto key) {
      RowAddress row = nullptr;
      for (uint64_t place = 0; place < rows_->places(); ++place) {
        if (rows_->List(place, std::span(&key, 1), &row) == 1) visit(key);
      }
    };
    info().key_type == KeyType::kString ? list(std::string_view())
                                        : list(int64_t{0});
  }

 private:
  std::shared_ptr<const TableShard> rows_;
  size_t row_bytes_;
};

// For a source that has no versions.
class FixedRows : public ExpectedRows {
 public:
  explicit FixedRows(ExpectedTables tables)
      : tables_(std::make_shared<ExpectedTables>(std::move(tables))) {}

  absl::StatusOr<std::shared_ptr<const ExpectedTables>> At(uint64_t) override {
    return tables_;
  }

 private:
  std::shared_ptr<const ExpectedTables> tables_;
};

// Loads each version of a repository when a reply first names it, so that a
// test can run while the cluster changes versions.
class PublishedRows : public ExpectedRows {
 public:
  explicit PublishedRows(ModelPath path) : path_(std::move(path)) {}

  absl::StatusOr<std::shared_ptr<const ExpectedTables>> At(
      uint64_t version) override {
    const MutexLock lock(mutex_);
    for (const LoadedVersion& held : held_) {
      if (held.snapshot->model->version == version) return tables_[version];
    }
    absl::StatusOr<LoadedVersion> loaded = Load(version);
    if (!loaded.ok()) {
      return Unavailable("cannot read version {} from the repository: {}",
                         version, Message(loaded.status()));
    }
    loaded->pin = nullptr;  // A load test must not change what `prune` does.

    ExpectedTables tables;
    const Snapshot& snapshot = *loaded->snapshot;
    for (size_t i = 0; i < snapshot.tables.size(); ++i) {
      const TableInfo& info = snapshot.model->tables[i];
      tables[info.name] =
          std::make_shared<LoadedTable>(info, snapshot.tables[i]);
    }
    if (held_.size() == kMostHeld) {
      tables_.erase(held_.front().snapshot->model->version);
      held_.erase(held_.begin());
    }
    held_.push_back(*std::move(loaded));
    return tables_[version] =
               std::make_shared<ExpectedTables>(std::move(tables));
  }

 private:
  // Replies of neighbouring versions arrive mixed for a moment.
  static constexpr size_t kMostHeld = 3;

  absl::StatusOr<LoadedVersion> Load(uint64_t version) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ASSIGN_OR_RETURN(const auto plan,
                     LoadPlan::Create(path_, version, Placement(), held_));
    return plan->Load();
  }

  const ModelPath path_;
  Mutex mutex_;
  std::vector<LoadedVersion> held_
      ABSL_GUARDED_BY(mutex_);  // In the order of loading.
  std::map<uint64_t, std::shared_ptr<const ExpectedTables>> tables_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::shared_ptr<const ExpectedTable>> TableFromFiles(
    const std::string& name, TableData data) {
  ASSIGN_OR_RETURN(const TableInfo info, Inspect(name, data));
  return std::make_shared<FileTable>(info, std::move(data));
}

std::shared_ptr<const ExpectedTable> TableFromSeed(const TableInfo& info,
                                                   const Keys& keys, Init init,
                                                   uint64_t seed) {
  return std::make_shared<SeededTable>(info, keys, init, seed);
}

std::unique_ptr<ExpectedRows> ExpectedRows::Fixed(ExpectedTables tables) {
  return std::make_unique<FixedRows>(std::move(tables));
}

std::unique_ptr<ExpectedRows> ExpectedRows::Published(ModelPath path) {
  return std::make_unique<PublishedRows>(std::move(path));
}

}  // namespace rowcall::loadtest

#include "tests/unit/formats/files.h"

#include <zlib.h>

#include <cstdlib>
#include <fstream>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/storage/table_info.h"
#include "flags/wording.h"

namespace rowcall {

FilesTest::FilesTest()
    : previous_(std::filesystem::current_path()),
      folder_(::testing::TempDir() + "rowcall-formats-XXXXXX") {
  SetWording(flags::kWording);
  std::filesystem::current_path(mkdtemp(folder_.data()));
}

FilesTest::~FilesTest() {
  SetWording({});
  std::filesystem::current_path(previous_);
  std::filesystem::remove_all(folder_);
}

void WriteFile(const std::string& path, std::string_view bytes) {
  std::filesystem::remove(path);  // The old file may still be mapped.
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string Gzip(std::string_view bytes) {
  gzFile file = gzopen("scratch.gz", "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  std::ifstream written("scratch.gz", std::ios::binary);
  return {std::istreambuf_iterator<char>(written), {}};
}

absl::StatusOr<TableData> Read(const std::string& location, TableFlags flags) {
  flags.tables.push_back("t=" + location);
  ASSIGN_OR_RETURN(const auto tables, ReadTables(flags));
  return tables.at("t");
}

std::string Show(const absl::StatusOr<TableData>& table) {
  if (!table.ok()) return std::string(Message(table.status()));
  const TableInfo info = Inspect("t", *table).value();
  if (info.dtype != DType::kFloat32) return std::string(Name(info.dtype));
  std::string text;
  std::vector<float> values(FormatOf(info).width);
  for (int64_t row = 0; row < info.rows; ++row) {
    if (row > 0) text += " | ";
    if (info.key_type == KeyType::kInteger) {
      text += fmt::format("{}: ", table->keys.IntegerAt(row));
    } else if (info.key_type == KeyType::kString) {
      text += Quote(table->keys.StringAt(row)) + ": ";
    }
    EXPECT_TRUE(
        ReadRows(*table, {&row, 1}, reinterpret_cast<std::byte*>(values.data()))
            .ok());
    for (const float value : values) text += fmt::format("{} ", value);
    text.pop_back();
  }
  return text;
}

}  // namespace rowcall

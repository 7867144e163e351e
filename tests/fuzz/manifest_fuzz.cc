// Parses its input as each of a repository's JSON files. It is sealed first, as
// a forger would seal it, so that mutations get past the checksum.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "core/repository/checksum.h"
#include "core/repository/manifest.h"

namespace rowcall {
namespace {

constexpr uint64_t kVersion = 2;

void Require(bool condition) {
  if (!condition) std::abort();
}

void CheckError(const absl::Status& status) {
  Require(std::string(status.message()).find('\n') == std::string::npos);
}

void CheckName(const FileName& file) {
  Require(!file.name.empty() && file.name[0] != '.' &&
          file.name.find_first_of(std::string_view("/\0", 2)) ==
              std::string::npos &&
          file.version >= 1 && file.version <= kVersion);
}

void FuzzManifest(const std::string& text) {
  const auto manifest = ParseManifest(text, kVersion);
  CheckError(manifest.status());
  if (!manifest.ok()) return;
  for (const auto& [name, table] : manifest->tables) {
    CheckName(table.layer.file);
  }
  const auto again = ParseManifest(Serialize(*manifest), kVersion);
  Require(again.ok() && ContentId(*again) == ContentId(*manifest));
}

void FuzzLayer(const std::string& text, KeyType key_type) {
  const TableInfo table = {
      .name = "t", .key_type = key_type, .base_rows = 3, .row_shape = {2}};
  const LayerLink link = {.file = {kVersion, "t"},
                          .checksum = std::string(SealOf(text)),
                          .rows = 3};
  const auto layer = ParseLayer(text, table, link);
  CheckError(layer.status());
  if (!layer.ok()) return;
  if (layer->parent) CheckName(layer->parent->file);
  if (layer->replaces) CheckName(layer->replaces->file);
  for (const Part* part : layer->AllParts()) {
    CheckName(part->file);
    for (const auto& extent :
         {part->values, part->keys, part->key_text, part->key_hashes}) {
      Require(!extent || (extent->offset >= 0 && extent->size >= 0 &&
                          extent->offset + extent->size <= part->size));
    }
  }
}

}  // namespace
}  // namespace rowcall

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using rowcall::KeyType;
  if (size == 0) return 0;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  rowcall::CheckError(rowcall::ParseRepositoryId(input).status());
  const std::string sealed = rowcall::Seal(input);
  rowcall::FuzzManifest(sealed);
  for (const KeyType type :
       {KeyType::kDense, KeyType::kInteger, KeyType::kString}) {
    rowcall::FuzzLayer(sealed, type);
  }
  return 0;
}

#include "core/repository/checksum.h"

#include <xxhash.h>

#include "core/partition/partition.h"
#include "fmt/core.h"

namespace rowcall {
namespace {

constexpr std::string_view kSealStart = R"({"checksum":")";
constexpr size_t kSealSize = kSealStart.size() + kChecksumDigits + 2;

std::string SealFor(std::string_view rest) {
  return fmt::format("{}{}\",", kSealStart,
                     Checksum(std::as_bytes(std::span(rest))));
}

std::string HashLines(const std::string& lines) {
  const XXH128_hash_t hash = XXH3_128bits(lines.data(), lines.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

std::string Checksum(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

std::string Seal(std::string_view json) {
  json.remove_prefix(1);
  return SealFor(json).append(json);
}

bool IsSealed(std::string_view text) {
  return text.size() > kSealSize &&
         text.starts_with(SealFor(text.substr(kSealSize)));
}

std::string_view SealOf(std::string_view text) {
  return text.substr(kSealStart.size(), kChecksumDigits);
}

std::string ContentId(const TableInfo& table, const Layer& layer) {
  // The checksums cover the files' headers, and so every type and shape.
  const bool packed = table.quantization != Quantization::kNone;
  std::string lines =
      fmt::format("{}\n{}\n{}\n", layer.parent ? layer.parent->content_id : "",
                  packed ? Name(table.quantization) : "",
                  layer.strategy ? Name(*layer.strategy) : "");
  for (const Part* part : layer.AllParts()) lines += part->checksums + "\n";
  return HashLines(lines);
}

std::string ContentId(const Manifest& manifest) {
  std::string lines;
  for (const auto& [name, table] : manifest.tables) {
    lines += fmt::format("{}\n{}\n", name, table.layer.content_id);
  }
  return HashLines(lines);
}

}  // namespace rowcall

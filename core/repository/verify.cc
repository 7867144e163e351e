#include "core/repository/verify.h"

#include <algorithm>
#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/checksum.h"
#include "core/repository/part_reader.h"
#include "core/repository/publish.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

std::string Claim(const TableInfo& table, const LayerLink& link) {
  return fmt::format(
      "{}/{} {} {} {} {} {} {}", link.file.version, link.file.name,
      link.checksum, link.rows, table.base_rows, Name(StoredType::Of(table)),
      static_cast<int>(table.key_type), FormatShape(table.row_shape));
}

}  // namespace

absl::Status Verifier::Verify(uint64_t version) {
  File pin;
  ASSIGN_OR_RETURN(const Manifest manifest,
                   folder_.ReadManifest(version, &pin));
  for (const auto& [name, table] : manifest.tables) {
    RETURN_IF_ERROR(InTable(VerifyTable(table), name));
  }
  return absl::OkStatus();
}

absl::Status Verifier::VerifyTable(const StoredTable& table) {
  absl::Status verdict;
  const auto is_known = [&](const LayerLink& link) {
    const auto known = layers_.find(Claim(table.info, link));
    if (known != layers_.end()) verdict = known->second;
    return known != layers_.end();
  };
  const auto chain = folder_.ReadChain(table.info, table.layer, is_known);
  if (!chain.ok()) {
    return layers_[Claim(table.info, table.layer)] = chain.status();
  }
  for (const auto& [link, layer] : std::views::reverse(*chain)) {
    for (const Part* part : layer.AllParts()) {
      if (verdict.ok()) verdict = VerifyPart(*part);
    }
    layers_[Claim(table.info, link)] = verdict;
  }
  return verdict;
}

absl::Status Verifier::VerifyPart(const Part& part) {
  const auto [verdict, is_new] = parts_.try_emplace(
      fmt::format("{}/{} {} {}", part.file.version, part.file.name, part.size,
                  Checksum(std::as_bytes(std::span(part.checksums)))));
  if (is_new) verdict->second = ReadPart(part);
  return verdict->second;
}

absl::Status Verifier::ReadPart(const Part& part) {
  ASSIGN_OR_RETURN(const File file, folder_.OpenPart(part));
  BlockReader reader(file, part);
  for (int64_t offset = 0; offset < part.size; offset += part.block_size) {
    const int64_t size = std::min(part.block_size, part.size - offset);
    RETURN_IF_ERROR(reader.Read(offset, size).status());
    bytes_read_ += size;
  }
  return absl::OkStatus();
}

}  // namespace rowcall

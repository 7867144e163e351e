#include "core/repository/validate.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/checksum.h"
#include "core/storage/table_info.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

constexpr size_t kLongestFileName = 200;
constexpr int64_t kSmallestBlock = 4096;
// No table or file is larger, so sums over parts cannot overflow.
constexpr int64_t kMostBytes = int64_t{1} << 48;

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

int64_t RowBytes(const TableInfo& table) {
  return static_cast<int64_t>(FormatOf(table).bytes());
}

absl::Status CheckRowCount(int64_t rows, const TableInfo& table) {
  if (rows >= 0 && rows <= kMostBytes / RowBytes(table)) {
    return absl::OkStatus();
  }
  return DataLoss("{} is not a possible number of rows", rows);
}

// `folder` holds the JSON file that has the name.
absl::Status CheckFileName(const FileName& file, uint64_t folder) {
  if (!IsName(file.name, kLongestFileName)) {
    return DataLoss("{} is not a plain file name", Quote(file.name));
  }
  if (file.version > folder) {
    return DataLoss("it names a file of the later version {}", file.version);
  }
  return absl::OkStatus();
}

absl::Status CheckLink(const LayerLink& link, const TableInfo& table,
                       uint64_t folder) {
  RETURN_IF_ERROR(CheckFileName(link.file, folder));
  if (!IsHex(link.checksum, kChecksumDigits) ||
      !IsHex(link.content_id, kContentIdDigits)) {
    return DataLoss("the link to {} has a malformed checksum or content id",
                    Quote(link.file.name));
  }
  if (table.key_type == KeyType::kDense && link.rows < table.base_rows) {
    return DataLoss("a dense table cannot shrink from {} rows to {}",
                    table.base_rows, link.rows);
  }
  return CheckRowCount(link.rows, table);
}

absl::Status CheckTable(const StoredTable& table, uint64_t version) {
  const TableInfo& info = table.info;
  if (!IsName(info.name)) return DataLoss("that is not a name");
  const absl::StatusOr<int64_t> bytes =
      ByteSize(SizeOf(info.dtype), info.row_shape);
  if (!bytes.ok() || *bytes == 0 || *bytes > kMostBytes) {
    return DataLoss("{} is not a possible row shape",
                    FormatShape(info.row_shape));
  }
  if (info.quantization != Quantization::kNone &&
      (info.dtype != DType::kFloat32 || info.row_shape.size() != 1 ||
       (info.quantization == Quantization::kQ4 &&
        info.row_shape[0] % 2 != 0))) {
    return DataLoss("rows of {} {} cannot be packed as {}", Name(info.dtype),
                    FormatShape(info.row_shape), Name(info.quantization));
  }
  RETURN_IF_ERROR(CheckRowCount(info.base_rows, info));
  return CheckLink(table.layer, info, version);
}

// Checks that a tensor is there exactly if it is `needed`, and where it lies.
absl::Status CheckExtent(const Part& part, std::string_view what,
                         const std::optional<ByteRange>& extent, bool needed,
                         std::optional<int64_t> size, int64_t alignment) {
  if (extent.has_value() != needed) {
    return DataLoss("it {} have {}", needed ? "must" : "cannot", what);
  }
  if (!needed) return absl::OkStatus();
  if (extent->offset < 0 || extent->offset % alignment != 0 ||
      extent->size < 0 || extent->size != size.value_or(extent->size) ||
      extent->offset > part.size || extent->size > part.size - extent->offset) {
    return DataLoss("{} bytes at {} cannot be the {} of {} rows in {} bytes",
                    extent->size, extent->offset, what, part.rows, part.size);
  }
  return absl::OkStatus();
}

absl::Status CheckPart(const Part& part, const Layer& layer,
                       const TableInfo& table) {
  if (part.size <= 0 || part.size > kMostBytes ||
      part.block_size < kSmallestBlock || part.block_size > kLargestBlock ||
      !IsHex(part.checksums,
             ((part.size - 1) / part.block_size + 1) * kChecksumDigits)) {
    return DataLoss("its checksums do not cover {} bytes in blocks of {}",
                    part.size, part.block_size);
  }
  RETURN_IF_ERROR(CheckRowCount(part.rows, table));
  const bool keyed = table.key_type != KeyType::kDense;
  const bool deletes = layer.deleted && &part == &*layer.deleted;
  RETURN_IF_ERROR(CheckExtent(part, "rows", part.values, !deletes,
                              part.rows * RowBytes(table), 1));
  RETURN_IF_ERROR(CheckExtent(part, "keys", part.keys, keyed || layer.parent,
                              part.rows * 8, 8));
  RETURN_IF_ERROR(CheckExtent(part, "key text", part.key_text,
                              table.key_type == KeyType::kString, {}, 1));
  return CheckExtent(part, "key hashes", part.key_hashes, keyed, part.rows * 8,
                     8);
}

absl::Status CheckBase(const Layer& layer, const TableInfo& table,
                       int64_t rows) {
  const bool dense = table.key_type == KeyType::kDense;
  if (layer.parts.empty() || layer.deleted ||
      layer.strategy.has_value() != dense) {
    return DataLoss(
        "a base has parts, no deleted keys, and a strategy only if dense");
  }
  const auto parts = static_cast<int>(layer.parts.size());
  const Partition partition(layer.strategy.value_or(Strategy::kMod), parts,
                            table.base_rows);
  int64_t total = 0;
  for (int i = 0; i < parts; ++i) {
    total += layer.parts[i].rows;
    if (dense && layer.parts[i].rows != partition.RowsOf(i, rows)) {
      return DataLoss("part {} has {} rows where its strategy puts {}", i,
                      layer.parts[i].rows, partition.RowsOf(i, rows));
    }
  }
  if (total == rows) return absl::OkStatus();
  return DataLoss("its parts have {} rows, not {}", total, rows);
}

absl::Status CheckDelta(const Layer& layer, const TableInfo& table,
                        int64_t rows) {
  const bool dense = table.key_type == KeyType::kDense;
  if (layer.parts.size() > 1 || layer.replaces || (dense && layer.deleted)) {
    return DataLoss(
        "a delta has at most one part, replaces nothing, and deletes only "
        "from a keyed table");
  }
  const int64_t added = rows - layer.parent->rows;
  if (added > (layer.parts.empty() ? 0 : layer.parts[0].rows) ||
      -added > (layer.deleted ? layer.deleted->rows : 0)) {
    return DataLoss("it cannot turn {} rows into {}", layer.parent->rows, rows);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckModelName(std::string_view name) {
  if (name == "repository.json") {
    return InvalidArgument("{} cannot name a model: the file has that name",
                           Quote(name));
  }
  if (IsName(name)) return absl::OkStatus();
  return InvalidArgument(
      "{} cannot name a model; use 1 to {} ASCII letters, digits, '_', '-' or "
      "'.', not starting with '-' or '.'",
      Quote(name), kLongestName);
}

absl::Status CheckMetadata(const std::map<std::string, std::string>& metadata) {
  // Servers send it along with every version that they report.
  constexpr size_t kLargest = 64 << 10;
  size_t size = 0;
  for (const auto& [key, value] : metadata) {
    if (!IsUtf8(key) || !IsUtf8(value)) {
      return InvalidArgument("the metadata {}={} is not UTF-8", Quote(key),
                             Quote(value));
    }
    size += key.size() + value.size();
  }
  if (size <= kLargest) return absl::OkStatus();
  return InvalidArgument("the metadata has {} bytes; keep it to {}", size,
                         kLargest);
}

absl::Status CheckRepositoryId(std::string_view id) {
  if (IsName(id)) return absl::OkStatus();
  return DataLoss("{} is not a repository's id", Quote(id));
}

absl::Status CheckManifest(const Manifest& manifest) {
  if (!IsHex(manifest.content_id, kContentIdDigits)) {
    return DataLoss("{} is not a content id", Quote(manifest.content_id));
  }
  if (manifest.tables.empty()) return DataLoss("it has no tables");
  for (const auto& [name, table] : manifest.tables) {
    RETURN_IF_ERROR(InTable(CheckTable(table, manifest.version), name));
  }
  return CheckMetadata(manifest.metadata);
}

absl::Status CheckLayer(const Layer& layer, const TableInfo& table,
                        const LayerLink& link) {
  const uint64_t folder = link.file.version;
  if (layer.parts.size() > kMaxShards) {
    return DataLoss("it has more than {} parts", kMaxShards);
  }
  for (const Part* part : layer.AllParts()) {
    RETURN_IF_ERROR(CheckFileName(part->file, folder));
    RETURN_IF_ERROR(Annotate(CheckPart(*part, layer, table),
                             "part " + Quote(part->file.name)));
  }
  if (layer.replaces) {
    RETURN_IF_ERROR(CheckLink(*layer.replaces, table, folder));
  }
  if (!layer.parent) return CheckBase(layer, table, link.rows);
  RETURN_IF_ERROR(CheckLink(*layer.parent, table, folder));
  return CheckDelta(layer, table, link.rows);
}

}  // namespace rowcall

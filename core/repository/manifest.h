// The contents of a repository's JSON files. manifest.proto explains each field
// and docs/reference/repository-format.md the rules that the parsers enforce.
// Whatever they return is safe to build paths and offsets from.

#ifndef ROWCALL_CORE_REPOSITORY_MANIFEST_H_
#define ROWCALL_CORE_REPOSITORY_MANIFEST_H_

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/repository/repository.h"
#include "rowcall/description.h"

namespace rowcall {

struct FileName {
  // The folder. 0 is the one being written, which has no number yet.
  uint64_t version = 0;
  std::string name;

  auto operator<=>(const FileName&) const = default;
};

// Names a layer's JSON file, with the checksum that the file must have.
struct LayerLink {
  FileName file;
  std::string checksum;
  std::string content_id;
  int64_t rows = 0;
};

struct ByteRange {
  int64_t offset = 0;
  int64_t size = 0;
};

// One safetensors file of a table, and where each of its tensors lies.
struct Part {
  FileName file;
  int64_t size = 0;
  int64_t rows = 0;
  std::optional<ByteRange> values;  // The tensor "rows".
  std::optional<ByteRange> keys;    // "keys", or "key_ends" if there is text.
  std::optional<ByteRange> key_text;
  std::optional<ByteRange> key_hashes;
  int64_t block_size = 0;
  std::string checksums;
};

// A table's base, or one delta on top of `parent`.
struct Layer {
  std::optional<LayerLink> parent;
  std::optional<LayerLink> replaces;
  std::optional<Strategy> strategy;  // Of a dense base.
  std::vector<Part> parts;
  std::optional<Part> deleted;

  // `parts`, then `deleted`.
  std::vector<const Part*> AllParts() const;
};

// The size of a table's values, for the next publish to compare its own with.
struct Scale {
  double least_median = 0;
  double most_median = 0;
  double largest = 0;
  double zero_share = 0;
};

struct StoredTable {
  TableInfo info;  // Its `rows` are those of `layer`.
  LayerLink layer;
  std::optional<Scale> scale;
};

// One version of a model: the newest layer of each of its tables.
struct Manifest {
  uint64_t version = 0;
  VersionKind kind = VersionKind::kFull;
  uint64_t same_as = 0;
  int64_t created_unix = 0;
  std::map<std::string, std::string> metadata;
  std::string content_id;
  std::map<std::string, StoredTable> tables;

  ModelInfo Describe(const std::string& model) const;
};

// Each parses a file's text. The other arguments are what the caller expects
// the file to be, and a mismatch is an error.
absl::StatusOr<std::string> ParseRepositoryId(std::string_view text);
absl::StatusOr<Manifest> ParseManifest(std::string_view text, uint64_t version);
absl::StatusOr<Layer> ParseLayer(std::string_view text, const TableInfo& table,
                                 const LayerLink& link);

std::string SerializeRepositoryId(const std::string& id);
std::string Serialize(const Manifest& manifest);
std::string Serialize(const Layer& layer);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_MANIFEST_H_

#ifndef ROWCALL_DESCRIPTION_H_
#define ROWCALL_DESCRIPTION_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "rowcall/dtype.h"
#include "rowcall/tensor.h"

namespace rowcall {

// How a dense table's rows are spread: row `i` on shard `i % shards`, or in
// consecutive ranges. In both, the first `rows % shards` shards hold one more.
enum class Strategy : uint8_t { kMod, kDiv };

enum class KeyType : uint8_t {
  kDense,    // Ids are row numbers.
  kInteger,  // Any 64-bit pattern.
  kString,   // Any bytes.
};

// Bounds on one request, checked before memory is allocated for it.
struct Limits {
  int64_t max_ids = int64_t{1} << 22;  // Also bounds the number of bags.
  int64_t max_reply_bytes = int64_t{512} << 20;
};

struct TableInfo {
  std::string name;
  DType dtype = DType::kFloat32;  // float32 for quantised rows.
  Quantization quantization = Quantization::kNone;
  KeyType key_type = KeyType::kDense;
  int64_t rows = 0;
  // The rows at the table's last full publish. Placement follows this number,
  // so that deltas never move a row between shards.
  int64_t base_rows = 0;
  Dims row_shape;  // Counts values, not packed bytes.
};

// One version of a model.
struct ModelInfo {
  std::string name;
  uint64_t version = 0;
  std::string content_id;    // Equal ids mean equal tables.
  int64_t created_unix = 0;  // In seconds; 0 if it was never published.
  std::map<std::string, std::string> metadata;
  std::vector<TableInfo> tables;  // Sorted by name.
};

// What one server holds of one table.
struct TableHolding {
  std::string name;
  int64_t rows = 0;
  int64_t bytes = 0;  // Of memory, apart from the cache of rows on disk.
  bool mirrored = false;
  bool on_disk = false;
  int64_t disk_bytes = 0;
};

// Where one server stands with one model. Version 0 means none.
struct ModelStatus {
  std::string name;
  uint64_t serving = 0;
  uint64_t next = 0;
  uint64_t loading = 0;
  std::vector<uint64_t> held;
  std::map<uint64_t, std::string> refused;  // The reason, by version.
  std::vector<TableHolding> tables;         // Of the serving version.
};

struct ServerInfo {
  std::string address;
  int shard = -1;  // -1 for a gateway, or a server that has not answered.
  bool ready = false;
  std::string problem;  // Why it gets no requests; empty if it does.
  std::vector<ModelStatus> models;
  // How it is reached: "direct" or "grpc". Empty if it is not, or is an Engine.
  std::string transport;
};

struct Description {
  int shards = 1;
  Strategy strategy = Strategy::kMod;
  Limits limits;
  std::vector<ModelInfo> models;  // The versions that lookups read.
  std::vector<ServerInfo> servers;
};

}  // namespace rowcall

#endif  // ROWCALL_DESCRIPTION_H_

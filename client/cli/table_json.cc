#include "client/cli/table_json.h"

namespace rowcall::cli {

const char* KeyTypeName(KeyType type) {
  if (type == KeyType::kDense) return "dense";
  return type == KeyType::kInteger ? "integer" : "string";
}

std::vector<int64_t> FullShape(const TableInfo& table) {
  std::vector<int64_t> shape = {table.rows};
  shape.insert(shape.end(), table.row_shape.begin(), table.row_shape.end());
  return shape;
}

nlohmann::ordered_json TableAsJson(const TableInfo& table) {
  using Json = nlohmann::ordered_json;
  const bool packed = table.quantization != Quantization::kNone;
  return {{"name", table.name},
          {"dtype", Name(table.dtype)},
          {"quantization", packed ? Json(Name(table.quantization)) : Json()},
          {"key_type", KeyTypeName(table.key_type)},
          {"rows", table.rows},
          {"shape", FullShape(table)}};
}

}  // namespace rowcall::cli

// A table's description, as `describe` and `diff` give it.

#ifndef ROWCALL_CLIENT_CLI_TABLE_JSON_H_
#define ROWCALL_CLIENT_CLI_TABLE_JSON_H_

#include <cstdint>
#include <vector>

#include "nlohmann/json.hpp"
#include "rowcall/description.h"

namespace rowcall::cli {

// "dense", "integer" or "string".
const char* KeyTypeName(KeyType type);

// The rows, and then a row's shape.
std::vector<int64_t> FullShape(const TableInfo& table);

nlohmann::ordered_json TableAsJson(const TableInfo& table);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_TABLE_JSON_H_

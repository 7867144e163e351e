// Ids in the programs' JSON output.

#ifndef ROWCALL_FLAGS_JSON_IDS_H_
#define ROWCALL_FLAGS_JSON_IDS_H_

#include <string>
#include <variant>

#include "absl/strings/escaping.h"
#include "core/base/text.h"
#include "nlohmann/json.hpp"
#include "rowcall/lookup.h"

namespace rowcall::flags {

// {"id": 7}, {"key": "cat"} or, for a key that is not UTF-8, {"key_hex": "ff"}.
inline nlohmann::ordered_json IdAsJson(const Id& id) {
  const auto* key = std::get_if<std::string>(&id);
  if (key == nullptr) return {{"id", std::get<int64_t>(id)}};
  if (IsUtf8(*key)) return {{"key", *key}};
  return {{"key_hex", absl::BytesToHexString(*key)}};
}

// One line of ASCII, so that no key in it can disturb a terminal.
inline std::string JsonLine(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true,
                   nlohmann::ordered_json::error_handler_t::replace) +
         "\n";
}

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_JSON_IDS_H_

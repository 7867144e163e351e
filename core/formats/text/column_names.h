// What a column's name says about what it holds.

#ifndef ROWCALL_CORE_FORMATS_TEXT_COLUMN_NAMES_H_
#define ROWCALL_CORE_FORMATS_TEXT_COLUMN_NAMES_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace rowcall {

// How surely it holds keys, from least to most.
enum class KeyName : uint8_t {
  kOther,
  kIndex,  // pandas' row labels: "", "index", "Unnamed: 0".
  kNoun,   // "word", "item", "name" and the like.
  kId,     // "id", "key", "item_id", "movieId".
};
KeyName ClassifyName(std::string_view name);

inline bool NamesKeys(std::string_view name) {
  return ClassifyName(name) >= KeyName::kNoun;
}

// "index", "item_idx", "rowNumber", "remap_id" and the like.
bool NamesRowNumbers(std::string_view name);

// Whether one of the words in a name such as "raw_id" or "rawId" is among
// `words`, which are in lower case.
bool HasWord(std::string_view name,
             std::initializer_list<std::string_view> words);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_COLUMN_NAMES_H_

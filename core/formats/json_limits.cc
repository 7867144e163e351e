#include "core/formats/json_limits.h"

#include <cstdint>
#include <iterator>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

absl::Status CheckJsonLimits(std::string_view json) {
  constexpr int64_t kMostBytes = int64_t{32} << 20;
  constexpr int64_t kMostPieces = 1'000'000;
  if (std::ssize(json) > kMostBytes) {
    return InvalidArgument("its JSON takes {}, and the most is {}",
                           FormatBytes(std::ssize(json)),
                           FormatBytes(kMostBytes));
  }
  // The parser spells out each line break and tab when it reports an error.
  constexpr std::string_view kStartsPiece = "[{,\n\r\t";
  int64_t pieces = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += json[i] == '\\' ? 1 : 0;
    } else if (kStartsPiece.find(json[i]) != std::string_view::npos) {
      ++pieces;
    }
  }
  if (pieces <= kMostPieces) return absl::OkStatus();
  return InvalidArgument("its JSON has {} values and lines, and the most is {}",
                         pieces, kMostPieces);
}

}  // namespace rowcall

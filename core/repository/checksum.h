// The checksums and content ids of the repository format, as hexadecimal text.

#ifndef ROWCALL_CORE_REPOSITORY_CHECKSUM_H_
#define ROWCALL_CORE_REPOSITORY_CHECKSUM_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "core/repository/manifest.h"

namespace rowcall {

inline constexpr size_t kChecksumDigits = 16;
inline constexpr size_t kContentIdDigits = 32;

std::string Checksum(std::span<const std::byte> bytes);

// Puts a checksum of the rest at the start of a JSON object that has fields.
std::string Seal(std::string_view json);
bool IsSealed(std::string_view text);
// The checksum at the start of sealed text.
std::string_view SealOf(std::string_view text);

// A content id is a hash of the rows, by which servers recognise a table that
// they already hold. A compaction does not use this: it keeps the id of the
// layer that it replaces.
std::string ContentId(const TableInfo& table, const Layer& layer);
std::string ContentId(const Manifest& manifest);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_CHECKSUM_H_

#ifndef ROWCALL_CORE_LOOKUP_REPEATS_H_
#define ROWCALL_CORE_LOOKUP_REPEATS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace rowcall {

struct Repeat {
  uint32_t position;
  uint32_t earlier;  // A lower position that has the same id.
};

// Most of the positions whose id came before, ascending. Finds none if there
// are so few that fetching their rows again is cheaper than looking for them.
std::vector<Repeat> FindRepeats(std::span<const int64_t> ids);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_REPEATS_H_

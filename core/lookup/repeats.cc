#include "core/lookup/repeats.h"

#include <algorithm>
#include <bit>

namespace rowcall {
namespace {

// A query is searched if one in `kRarest` of its first `kSample` ids repeats.
constexpr size_t kSample = 256;
constexpr size_t kRarest = 16;
constexpr size_t kMostSlots = size_t{1} << 16;

// A direct-mapped table remembers each slot's last new id. A collision only
// costs a row that is fetched twice, so there is no probing.
std::vector<Repeat> Search(std::span<const int64_t> ids) {
  std::vector<uint32_t> slots(
      std::min(kMostSlots, std::bit_ceil(4 * ids.size())));
  const int shift = 64 - std::countr_zero(slots.size());
  std::vector<Repeat> repeats(ids.size());
  size_t found = 0;
  // An unused slot points at position 0, which is as good a guess as any. The
  // loop has no branch, since repeats are unpredictable.
  for (uint32_t i = 1; i < ids.size(); ++i) {
    uint32_t& slot =
        slots[static_cast<uint64_t>(ids[i]) * 0x9e3779b97f4a7c15 >> shift];
    const uint32_t earlier = slot;
    const uint32_t same = ids[earlier] == ids[i] ? 1 : 0;
    repeats[found] = {i, earlier};
    found += same;
    slot = i - same * (i - earlier);
  }
  repeats.resize(found);
  return repeats;
}

}  // namespace

std::vector<Repeat> FindRepeats(std::span<const int64_t> ids) {
  if (ids.size() < kSample ||
      Search(ids.first(kSample)).size() < kSample / kRarest)
    return {};
  return Search(ids);
}

}  // namespace rowcall

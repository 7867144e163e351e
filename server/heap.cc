#include "server/heap.h"

#include <cstddef>

#ifdef ROWCALL_TCMALLOC
#include <gperftools/malloc_extension_c.h>
#endif

namespace rowcall {

int64_t SpareHeapBytes() {
  size_t spare = 0;
#ifdef ROWCALL_TCMALLOC
  MallocExtension_GetNumericProperty("tcmalloc.pageheap_free_bytes", &spare);
#endif
  return spare;
}

void ReleaseSpareHeap([[maybe_unused]] int64_t bytes) {
#ifdef ROWCALL_TCMALLOC
  if (bytes > 0) MallocExtension_ReleaseToSystem(bytes);
#endif
}

}  // namespace rowcall

// tcmalloc would keep the memory of a burst for good, and the kernel counts
// that against the process. Without tcmalloc these do nothing.

#ifndef ROWCALL_SERVER_HEAP_H_
#define ROWCALL_SERVER_HEAP_H_

#include <cstdint>

namespace rowcall {

// What the allocator holds and nothing uses.
int64_t SpareHeapBytes();

// Gives about that much of it back to the system, if it is positive.
void ReleaseSpareHeap(int64_t bytes);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_HEAP_H_

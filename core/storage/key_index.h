#ifndef ROWCALL_CORE_STORAGE_KEY_INDEX_H_
#define ROWCALL_CORE_STORAGE_KEY_INDEX_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/text.h"
#include "core/tensor/pages.h"

namespace rowcall {

// What a KeyIndex gives for a key that it lacks.
inline constexpr uint32_t kNoValue = ~uint32_t{0};

// The most keys that one batched Find() takes.
inline constexpr size_t kFindBatch = 128;

inline int64_t TextBytes(int64_t /*key*/) { return 0; }
inline int64_t TextBytes(std::string_view key) { return std::ssize(key); }

inline std::string FormatKey(int64_t key) { return std::to_string(key); }
inline std::string FormatKey(std::string_view key) { return Quote(key); }

// A hash table of fixed capacity from `Key` (int64_t or std::string_view) to
// 32-bit values. It finds the rows of keyed tables, for which a standard map
// would be too large and would need a lock. A bucket is one cache line, so most
// keys cost one cache miss, and a key takes about 18 bytes beside its text.
// Before adding a key, check HasRoomFor() and switch to the result of Regrow()
// if there is none.
//
// One thread may write while any number call Find(), with no locks. For a key
// that is being written, Find() gives the old value or the new. If keys are
// ever erased, it may give any value for such a key.
template <typename Key>
class KeyIndex {
 public:
  // With room for `keys` keys that have `text_bytes` in all, and some more.
  static absl::StatusOr<std::unique_ptr<KeyIndex>> Create(int64_t keys,
                                                          int64_t text_bytes);
  static int64_t EstimateBytes(int64_t keys, int64_t text_bytes);

  uint32_t Find(Key key) const;
  // Finds up to kFindBatch keys. This is several times faster for each key,
  // because their cache misses overlap.
  void Find(std::span<const Key> keys, uint32_t* values) const;

  // For a loop that writes `keys` and has come to `keys[at]`: prefetches what
  // it will need shortly.
  void LookAhead(std::span<const Key> keys, size_t at) const;

  // Each key has one of these places, which it keeps until it is erased.
  uint64_t places() const;
  // Writes the keys and values of up to kFindBatch places from `first` on, and
  // returns how many there are. Like Find(), it may run beside a writer.
  size_t List(uint64_t first, std::span<Key> keys, uint32_t* values) const;

  bool HasRoomFor(Key key) const;

  // A copy with room for `key`, and for a further share of this one's size.
  // It drops the text of erased keys.
  absl::StatusOr<std::unique_ptr<KeyIndex>> Regrow(Key key) const;

  // Both return the key's former value. A new key needs room.
  uint32_t Put(Key key, uint32_t value);
  uint32_t Erase(Key key);

  int64_t bytes() const;

 private:
  struct Bucket;
  struct Match;

  KeyIndex() = default;

  Bucket* Home(uint64_t hash) const;
  Bucket* After(Bucket* bucket) const;
  Key KeyOf(uint64_t word) const;
  Match Search(Key key, uint64_t hash) const;
  void Insert(Key key, uint64_t hash, uint32_t value);

  Pages buckets_;
  uint64_t bucket_count_ = 0;
  Pages text_;  // String keys, each after its size as a varint.

  // Only the writer uses these, so they are kept off the readers' cache line.
  alignas(64) int64_t size_ = 0;
  int64_t text_used_ = 0;
  int64_t text_live_ = 0;  // Without sizes, and without erased keys.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_KEY_INDEX_H_

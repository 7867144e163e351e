#include "core/storage/key_index.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <type_traits>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/partition/partition.h"

namespace rowcall {
namespace {

constexpr int kSlots = 5;  // In a bucket.
constexpr int64_t kBucketBytes = 64;

// Percentages of slots in use. A new index costs 17.8 bytes a key and a
// regrown one 18.8, which leaves string keys a byte for their size within 20.
constexpr int64_t kNewLoad = 72;
constexpr int64_t kRegrownLoad = 68;
constexpr int64_t kMaxLoad = 86;

constexpr int64_t kMaxKeys = 4'000'000'000;
constexpr int64_t kMaxVarintBytes = 10;

// A string key's word is some bits of its hash, above its text's offset.
constexpr int kOffsetBits = 40;
constexpr uint64_t kOffsetMask = (uint64_t{1} << kOffsetBits) - 1;

// Takes the bits that choose neither the bucket nor, mostly, the shard.
uint64_t TagOf(uint64_t hash) { return hash >> 32 << kOffsetBits; }

int64_t BucketsFor(int64_t keys) {
  return keys * 100 / (kSlots * kNewLoad) + 1;
}

template <typename Key>
constexpr bool kHasText = std::is_same_v<Key, std::string_view>;

}  // namespace

// A writer stores a slot's word before its value, and a reader loads them in
// the other order. So a reader never pairs an old key with a newer value.
template <typename Key>
struct KeyIndex<Key>::Bucket {
  std::array<std::atomic<uint64_t>, kSlots> words;
  std::array<std::atomic<uint32_t>, kSlots> values;  // Plus one; 0 is free.
  // The keys that found this bucket full and went on. Counting them spares
  // Erase() from leaving tombstones.
  std::atomic<uint32_t> passed;
};

template <typename Key>
struct KeyIndex<Key>::Match {
  uint32_t value = kNoValue;
  Bucket* bucket = nullptr;
  int slot = 0;
};

template <typename Key>
absl::StatusOr<std::unique_ptr<KeyIndex<Key>>> KeyIndex<Key>::Create(
    int64_t keys, int64_t text_bytes) {
  static_assert(sizeof(Bucket) == kBucketBytes);
  // Room for text costs nothing until it is used.
  const int64_t text_room = text_bytes * 3 / 2 + keys * 2 + 4096;
  if (keys > kMaxKeys || static_cast<uint64_t>(text_room) > kOffsetMask) {
    return ResourceExhausted(
        "{} keys with {} bytes of text are too many for one shard; use more "
        "shards",
        keys, text_bytes);
  }
  std::unique_ptr<KeyIndex> index(new KeyIndex);
  index->bucket_count_ = BucketsFor(keys);
  ASSIGN_OR_RETURN(index->buckets_,
                   Pages::Allocate(index->bucket_count_ * kBucketBytes));
  if constexpr (kHasText<Key>) {
    ASSIGN_OR_RETURN(index->text_, Pages::Allocate(text_room));
  }
  return index;
}

template <typename Key>
int64_t KeyIndex<Key>::EstimateBytes(int64_t keys, int64_t text_bytes) {
  return BucketsFor(keys) * kBucketBytes +
         (kHasText<Key> ? keys + text_bytes : 0);
}

template <typename Key>
int64_t KeyIndex<Key>::bytes() const {
  return static_cast<int64_t>(bucket_count_) * kBucketBytes + text_used_;
}

template <typename Key>
auto KeyIndex<Key>::Home(uint64_t hash) const -> Bucket* {
  return reinterpret_cast<Bucket*>(buckets_.data()) +
         ((hash & 0xffffffff) * bucket_count_ >> 32);
}

template <typename Key>
auto KeyIndex<Key>::After(Bucket* bucket) const -> Bucket* {
  Bucket* const first = Home(0);
  return bucket + 1 == first + bucket_count_ ? first : bucket + 1;
}

template <typename Key>
Key KeyIndex<Key>::KeyOf(uint64_t word) const {
  if constexpr (kHasText<Key>) {
    const char* text =
        reinterpret_cast<const char*>(text_.data()) + (word & kOffsetMask);
    size_t size = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = static_cast<uint8_t>(*text++);
      size |= size_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return {text, size};
    }
  } else {
    return static_cast<int64_t>(word);
  }
}

template <typename Key>
auto KeyIndex<Key>::Search(Key key, uint64_t hash) const -> Match {
  Bucket* const home = Home(hash);
  Bucket* bucket = home;
  do {
    for (int slot = 0; slot < kSlots; ++slot) {
      const auto value = bucket->values[slot].load(std::memory_order_acquire);
      const auto word = bucket->words[slot].load(std::memory_order_acquire);
      if (kHasText<Key> && (word & ~kOffsetMask) != TagOf(hash)) continue;
      if (value != 0 && KeyOf(word) == key) return {value - 1, bucket, slot};
    }
    if (bucket->passed.load(std::memory_order_relaxed) == 0) break;
    bucket = After(bucket);
  } while (bucket != home);
  return {};
}

template <typename Key>
uint32_t KeyIndex<Key>::Find(Key key) const {
  return Search(key, HashKey(key)).value;
}

template <typename Key>
void KeyIndex<Key>::Find(std::span<const Key> keys, uint32_t* values) const {
  ROWCALL_ASSERT(keys.size() <= kFindBatch);
  std::array<uint64_t, kFindBatch> hashes;
  for (size_t i = 0; i < keys.size(); ++i) {
    hashes[i] = HashKey(keys[i]);
    __builtin_prefetch(Home(hashes[i]));
  }

  // Which slot matches is a coin toss, so this pass has no branch on it. What
  // it cannot settle, it prefetches for the last pass.
  std::array<uint8_t, kFindBatch> unsettled;
  size_t count = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    Bucket* const bucket = Home(hashes[i]);
    uint32_t found = 0;
    uint64_t offset = 0;
#pragma GCC unroll 5
    for (int slot = 0; slot < kSlots; ++slot) {
      const auto value = bucket->values[slot].load(std::memory_order_acquire);
      const auto word = bucket->words[slot].load(std::memory_order_relaxed);
      if constexpr (kHasText<Key>) {
        const uint64_t rest = word ^ TagOf(hashes[i]);
        offset = rest <= kOffsetMask ? rest : offset;
        found |= value & -uint32_t{rest <= kOffsetMask};
      } else {
        found |= value & -uint32_t{KeyOf(word) == keys[i]};
      }
    }
    const bool go_on =
        (found == 0) & (bucket->passed.load(std::memory_order_relaxed) != 0);
    __builtin_prefetch(bucket + go_on);
    if constexpr (kHasText<Key>) __builtin_prefetch(text_.data() + offset);
    values[i] = found - 1;
    unsettled[count] = static_cast<uint8_t>(i);
    count += go_on | (kHasText<Key> & (found != 0));
  }

  for (const size_t i : std::span(unsettled).first(count)) {
    values[i] = Search(keys[i], hashes[i]).value;
  }
}

template <typename Key>
void KeyIndex<Key>::LookAhead(std::span<const Key> keys, size_t at) const {
  constexpr size_t kDistance = 12;
  if (at + kDistance < keys.size()) {
    __builtin_prefetch(Home(HashKey(keys[at + kDistance])));
  }
}

template <typename Key>
uint64_t KeyIndex<Key>::places() const {
  return bucket_count_ * kSlots;
}

template <typename Key>
size_t KeyIndex<Key>::List(uint64_t first, std::span<Key> keys,
                           uint32_t* values) const {
  ROWCALL_ASSERT(keys.size() <= kFindBatch && first + keys.size() <= places());
  std::array<uint64_t, kFindBatch> words;
  size_t count = 0;
  for (uint64_t place = first; place < first + keys.size(); ++place) {
    const Bucket& bucket = Home(0)[place / kSlots];
    const auto value =
        bucket.values[place % kSlots].load(std::memory_order_acquire);
    words[count] = bucket.words[place % kSlots].load(std::memory_order_acquire);
    if constexpr (kHasText<Key>)
      __builtin_prefetch(text_.data() + (words[count] & kOffsetMask));
    values[count] = value - 1;
    count += value != 0 ? 1 : 0;
  }
  for (size_t i = 0; i < count; ++i) keys[i] = KeyOf(words[i]);
  return count;
}

template <typename Key>
bool KeyIndex<Key>::HasRoomFor(Key key) const {
  const auto slots = static_cast<int64_t>(bucket_count_) * kSlots;
  return size_ < std::min(slots * kMaxLoad / 100, kMaxKeys) &&
         (!kHasText<Key> || text_used_ + kMaxVarintBytes + TextBytes(key) <=
                                static_cast<int64_t>(text_.size()));
}

template <typename Key>
absl::StatusOr<std::unique_ptr<KeyIndex<Key>>> KeyIndex<Key>::Regrow(
    Key key) const {
  ASSIGN_OR_RETURN(auto copy, Create(size_ * kNewLoad / kRegrownLoad + kSlots,
                                     text_live_ + TextBytes(key)));
  // Buckets are in hash order, so this fills the copy from front to back.
  for (const Bucket& bucket : std::span(Home(0), bucket_count_)) {
    for (int slot = 0; slot < kSlots; ++slot) {
      if (const uint32_t value = bucket.values[slot]; value != 0) {
        const Key held = KeyOf(bucket.words[slot]);
        copy->Insert(held, HashKey(held), value - 1);
      }
    }
  }
  ROWCALL_ASSERT(copy->size_ == size_ && copy->HasRoomFor(key));
  return copy;
}

template <typename Key>
void KeyIndex<Key>::Insert(Key key, uint64_t hash, uint32_t value) {
  uint64_t word = 0;
  if constexpr (kHasText<Key>) {
    word = TagOf(hash) | static_cast<uint64_t>(text_used_);
    char* const start = reinterpret_cast<char*>(text_.data());
    char* out = start + text_used_;
    size_t size = key.size();
    for (; size >= 0x80; size >>= 7) *out++ = static_cast<char>(size | 0x80);
    *out++ = static_cast<char>(size);
    text_used_ = std::copy(key.begin(), key.end(), out) - start;
    text_live_ += TextBytes(key);
  } else {
    word = static_cast<uint64_t>(key);
  }
  ++size_;
  for (Bucket* bucket = Home(hash);; bucket = After(bucket)) {
    for (int slot = 0; slot < kSlots; ++slot) {
      if (bucket->values[slot] == 0) {
        bucket->words[slot].store(word, std::memory_order_release);
        bucket->values[slot].store(value + 1, std::memory_order_release);
        return;
      }
    }
    bucket->passed.store(bucket->passed + 1, std::memory_order_relaxed);
  }
}

template <typename Key>
uint32_t KeyIndex<Key>::Put(Key key, uint32_t value) {
  const uint64_t hash = HashKey(key);
  const Match match = Search(key, hash);
  if (match.bucket == nullptr) {
    Insert(key, hash, value);
  } else {
    match.bucket->values[match.slot].store(value + 1,
                                           std::memory_order_release);
  }
  return match.value;
}

template <typename Key>
uint32_t KeyIndex<Key>::Erase(Key key) {
  const uint64_t hash = HashKey(key);
  const Match match = Search(key, hash);
  if (match.bucket == nullptr) return kNoValue;
  match.bucket->values[match.slot].store(0, std::memory_order_release);
  for (Bucket* at = Home(hash); at != match.bucket; at = After(at)) {
    at->passed.store(at->passed - 1, std::memory_order_relaxed);
  }
  --size_;
  text_live_ -= TextBytes(key);
  return match.value;
}

template class KeyIndex<int64_t>;
template class KeyIndex<std::string_view>;

}  // namespace rowcall

#include "core/storage/overlay.h"

#include <array>
#include <string_view>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {

template <typename Key>
absl::StatusOr<std::shared_ptr<Overlay<Key>>> Overlay<Key>::Create(
    Patches<Key> patches, const Patch<Key>& more) {
  int64_t changes = std::ssize(more.keys) + 1;
  int64_t text_bytes = more.text_bytes;
  for (const auto& patch : patches) {
    changes += std::ssize(patch->keys);
    text_bytes += patch->text_bytes;
  }
  std::shared_ptr<Overlay> overlay(new Overlay);
  overlay->changes_left_ = 2 * changes;
  overlay->text_left_ = 2 * text_bytes;
  ASSIGN_OR_RETURN(overlay->latest_,
                   KeyIndex<Key>::Create(2 * changes, 2 * text_bytes));
  ASSIGN_OR_RETURN(overlay->log_,
                   Pages::Allocate(2 * changes * sizeof(Change)));
  for (const auto& patch : patches) overlay->Append(patch);
  return overlay;
}

template <typename Key>
int64_t Overlay<Key>::EstimateBytes(int64_t changes, int64_t text_bytes) {
  return KeyIndex<Key>::EstimateBytes(2 * changes, text_bytes) + text_bytes +
         changes * int64_t{sizeof(Change) + sizeof(Key) + sizeof(RowAddress)};
}

template <typename Key>
int64_t Overlay<Key>::bytes() const {
  return latest_->bytes() + changes_ * int64_t{sizeof(Change)} + patch_bytes_;
}

template <typename Key>
bool Overlay<Key>::HasRoomFor(const Patch<Key>& patch) const {
  return std::ssize(patch.keys) <= changes_left_ &&
         patch.text_bytes <= text_left_;
}

template <typename Key>
void Overlay<Key>::Append(std::shared_ptr<const Patch<Key>> patch) {
  ROWCALL_ASSERT(HasRoomFor(*patch));
  ROWCALL_ASSERT(patch->rows.size() == patch->keys.size());
  const std::span<const Key> keys = patch->keys;
  for (size_t i = 0; i < keys.size(); ++i) {
    latest_->LookAhead(keys, i);
    // Written first, because a reader may follow the index here at once.
    log()[changes_] = {patch->rows[i], latest_->Find(keys[i])};
    latest_->Put(keys[i], changes_++);
  }
  changes_left_ -= std::ssize(keys);
  text_left_ -= patch->text_bytes;
  patch_bytes_ += patch->bytes();
  patches_.push_back(std::move(patch));
}

template <typename Key>
void Overlay<Key>::Override(std::span<const Key> keys, uint32_t changes,
                            RowAddress* addresses) const {
  std::array<uint32_t, kFindBatch> places;
  latest_->Find(keys, places.data());
  for (size_t i = 0; i < keys.size(); ++i) {
    uint32_t place = places[i];
    while (place != kNoValue && place >= changes) place = log()[place].earlier;
    if (place != kNoValue) addresses[i] = log()[place].row;
  }
}

template class Overlay<int64_t>;
template class Overlay<std::string_view>;

}  // namespace rowcall

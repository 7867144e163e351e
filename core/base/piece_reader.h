#ifndef ROWCALL_CORE_BASE_PIECE_READER_H_
#define ROWCALL_CORE_BASE_PIECE_READER_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "core/base/assert.h"

namespace rowcall {

using Piece = std::span<const std::byte>;
// Memory that is waiting for a piece.
using Room = std::span<std::byte>;

// Reads several borrowed buffers as one stream. A shard's answer comes off the
// network in pieces, and this lets merging copy each row to its place without
// joining the pieces first. The caller must not read past the last piece.
class PieceReader {
 public:
  PieceReader() = default;
  explicit PieceReader(std::span<const Piece> pieces) : rest_(pieces) {}

  // Consumes the next `size` bytes, and passes each contiguous run of them to
  // `visit`.
  template <typename Visitor>
  void Visit(size_t size, Visitor visit) {
    while (size > 0) {
      if (current_.empty()) {
        ROWCALL_ASSERT(!rest_.empty());
        current_ = rest_.front();
        rest_ = rest_.subspan(1);
        continue;
      }
      const size_t taken = std::min(size, current_.size());
      visit(current_.first(taken));
      current_ = current_.subspan(taken);
      size -= taken;
    }
  }

  // Bytes that already lie at `out` are not copied.
  void Read(size_t size, std::byte* out) {
    Visit(size, [&out](Piece piece) {
      if (piece.data() != out) std::memcpy(out, piece.data(), piece.size());
      out += piece.size();
    });
  }

  void Skip(size_t size) {
    Visit(size, [](Piece) {});
  }

 private:
  Piece current_;
  std::span<const Piece> rest_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_PIECE_READER_H_

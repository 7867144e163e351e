// Looking into a protobuf message without parsing it. Two bytes of encoding can
// take hundreds once parsed, so a stranger's message is measured first.

#ifndef ROWCALL_NET_CODEC_FIELDS_H_
#define ROWCALL_NET_CODEC_FIELDS_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "core/base/piece_reader.h"

namespace google::protobuf {
class Descriptor;
}

namespace rowcall::codec {

struct Field {
  enum Type : uint8_t {
    kVarint = 0,
    kFixed64 = 1,
    kSized = 2,
    kGroupStart = 3,
    kGroupEnd = 4,
    kFixed32 = 5
  };

  int number = 0;
  Type type = kVarint;
  uint64_t varint = 0;  // For kVarint.
  Piece content;        // For the other types.
  Piece encoding;       // All of it, with its tag.

  bool Is(int field_number, Type field_type) const {
    return number == field_number && type == field_type;
  }

  // How many groups it opens. Their fields follow as if they were the
  // message's.
  int nesting() const { return (type == kGroupStart) - (type == kGroupEnd); }
};

// Removes the first field of `message`. Empty at the end, and where the
// encoding is malformed, which leaves `message` with bytes.
std::optional<Field> TakeField(Piece& message);

// Passes `visit` each of the message's own fields, and skips those in groups.
// Returns whether the encoding is well-formed.
template <typename Visitor>
bool VisitFields(Piece message, Visitor visit) {
  int open_groups = 0;
  while (const std::optional<Field> field = TakeField(message)) {
    open_groups += field->nesting();
    if (open_groups == 0) visit(*field);
  }
  return message.empty() && open_groups == 0;
}

// What parsing a message would make.
struct Footprint {
  int64_t bytes = 0;     // An upper bound on the memory.
  int64_t children = 0;  // Messages in its own lists.
  int64_t messages = 0;  // Messages at any depth.
  int64_t strings = 0;   // Strings in lists, at any depth.
};

// Works for any type, known fields and unknown. Empty if the message is
// malformed, though parsing may refuse others too.
std::optional<Footprint> Measure(Piece message,
                                 const google::protobuf::Descriptor& type);

// Refuses a message that parsing would swell more than any useful one: to over
// three times its size, apart from lists of strings and a few MiB.
absl::Status CheckSwelling(const Footprint& footprint, int64_t size);

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_FIELDS_H_

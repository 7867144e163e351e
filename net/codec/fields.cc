#include "net/codec/fields.h"

#include <algorithm>
#include <string>

#include "absl/container/inlined_vector.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "google/protobuf/descriptor.h"

namespace rowcall::codec {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// A list that doubles as it grows holds its old array and its new one at once.
constexpr int64_t kGrowth = 3;
// These include the allocator's rounding, and the place in a growing list.
constexpr int64_t kStringBytes = sizeof(std::string) + kGrowth * sizeof(void*);
constexpr int64_t kUnknownFieldBytes = kGrowth * 16 + sizeof(std::string);
constexpr int64_t kMessageBytes = 96;
constexpr int64_t kMemberBytes = 24;

constexpr int kDeepest = 100;  // Protobuf's own limit.

[[gnu::always_inline]] inline std::optional<uint64_t> TakeVarint(Piece& bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < std::min<size_t>(bytes.size(), 10); ++i) {
    value |= (std::to_integer<uint64_t>(bytes[i]) & 0x7f) << (7 * i);
    if (bytes[i] >= std::byte{0x80}) continue;
    bytes = bytes.subspan(i + 1);
    return value;
  }
  return std::nullopt;
}

// Short strings lie inside their object.
int64_t TextBytes(size_t size) { return size < 16 ? 0 : size + size / 8 + 16; }

Field::Type TypeOf(const FieldDescriptor& field) {
  switch (field.type()) {
    case FieldDescriptor::TYPE_DOUBLE:
    case FieldDescriptor::TYPE_FIXED64:
    case FieldDescriptor::TYPE_SFIXED64:
      return Field::kFixed64;
    case FieldDescriptor::TYPE_FLOAT:
    case FieldDescriptor::TYPE_FIXED32:
    case FieldDescriptor::TYPE_SFIXED32:
      return Field::kFixed32;
    case FieldDescriptor::TYPE_STRING:
    case FieldDescriptor::TYPE_BYTES:
    case FieldDescriptor::TYPE_MESSAGE:
      return Field::kSized;
    default:
      return Field::kVarint;
  }
}

// Of one value in a list of numbers, or one packed run of them.
int64_t NumberBytes(const Field& field, Field::Type declared) {
  if (field.type != Field::kSized) return declared == Field::kFixed32 ? 4 : 8;
  if (declared != Field::kVarint) return field.content.size();
  // Room for a run of varints cannot be set aside in one step.
  return kGrowth * 8 * std::ranges::count_if(field.content, [](std::byte byte) {
           return byte < std::byte{0x80};
         });
}

bool Add(Piece message, const Descriptor& type, int depth, Footprint& total) {
  if (depth > kDeepest) return false;
  total.bytes += kMessageBytes + kMemberBytes * type.field_count();
  // By field. A list of numbers that comes in several runs grows, and so may
  // everything in a single string or message that comes again.
  struct Runs {
    int64_t count = 0;
    int64_t bytes = 0;
  };
  absl::InlinedVector<Runs, 24> runs(type.field_count());
  const FieldDescriptor* known = nullptr;
  int open_groups = 0;
  while (const std::optional<Field> field = TakeField(message)) {
    if (known == nullptr || known->number() != field->number) {
      known = type.FindFieldByNumber(field->number);
    }
    open_groups += field->nesting();
    if (known == nullptr || open_groups != 0 ||
        (field->type != TypeOf(*known) &&
         !(field->type == Field::kSized && known->is_repeated()))) {
      total.bytes += kUnknownFieldBytes + TextBytes(field->content.size());
      continue;
    }

    const int64_t before = total.bytes;
    if (const Descriptor* inner = known->message_type()) {
      if (!Add(field->content, *inner, depth + 1, total)) return false;
      ++total.messages;
      if (known->is_repeated() && depth == 0) ++total.children;
    } else if (TypeOf(*known) == Field::kSized) {
      total.bytes += kStringBytes + TextBytes(field->content.size());
      if (known->is_repeated()) ++total.strings;
    } else if (known->is_repeated()) {
      total.bytes += NumberBytes(*field, TypeOf(*known));
    }
    if (known->is_repeated() && TypeOf(*known) == Field::kSized) continue;
    ++runs[known->index()].count;
    runs[known->index()].bytes += total.bytes - before;
  }
  for (const Runs& field : runs) {
    if (field.count > 1) total.bytes += (kGrowth - 1) * field.bytes;
  }
  return message.empty();
}

}  // namespace

std::optional<Field> TakeField(Piece& message) {
  Piece rest = message;
  // Protobuf, too, ignores a tag's bits beyond these.
  const std::optional<uint32_t> tag = TakeVarint(rest);
  if (!tag || *tag >> 3 == 0) return std::nullopt;
  Field field{.number = static_cast<int>(*tag >> 3),
              .type = static_cast<Field::Type>(*tag & 7)};
  std::optional<uint64_t> size;  // Of the value's bytes that are left.
  switch (field.type) {
    case Field::kVarint:
      if (const std::optional<uint64_t> value = TakeVarint(rest)) {
        field.varint = *value;
        size = 0;
      }
      break;
    case Field::kFixed64:
      size = 8;
      break;
    case Field::kFixed32:
      size = 4;
      break;
    case Field::kSized:
      size = TakeVarint(rest);
      break;
    case Field::kGroupStart:
    case Field::kGroupEnd:
      size = 0;
      break;
  }
  if (!size || *size > rest.size()) return std::nullopt;
  field.content = rest.first(*size);
  field.encoding = message.first(message.size() - rest.size() + *size);
  message = message.subspan(field.encoding.size());
  return field;
}

std::optional<Footprint> Measure(Piece message, const Descriptor& type) {
  Footprint footprint;
  if (!Add(message, type, 0, footprint)) return std::nullopt;
  return footprint;
}

absl::Status CheckSwelling(const Footprint& footprint, int64_t size) {
  // Enough for the most queries that a request may have, with every field set.
  constexpr int64_t kForQueries = int64_t{16} << 20;
  const int64_t most =
      kGrowth * size + kStringBytes * footprint.strings + kForQueries;
  if (footprint.bytes <= most) return absl::OkStatus();
  return ResourceExhausted(
      "a message of {} would take {} once parsed, above the limit of {}; look "
      "for an overlong shape, or fields that this server does not know",
      FormatBytes(size), FormatBytes(footprint.bytes), FormatBytes(most));
}

}  // namespace rowcall::codec

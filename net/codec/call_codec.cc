#include "net/codec/call_codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/base/assert.h"
#include "core/base/copy.h"
#include "core/base/status.h"
#include "core/lookup/plan.h"
#include "net/codec/fields.h"
#include "rowcall/v1/shard.pb.h"

namespace rowcall::codec {
namespace {

using WireCall = v1::Call;
using WireQuery = v1::ShardQuery;

// So a packed list of fixed-size numbers is the array's own bytes.
static_assert(std::endian::native == std::endian::little);

// Writes fields to a message. Without one, it only counts their bytes. Like
// protobuf, it leaves out zeros and empty lists.
class FieldWriter {
 public:
  explicit FieldWriter(Message* message = nullptr) : message_(message) {}

  void Number(int number, uint64_t value) {
    if (value != 0) Start(number, Field::kVarint, value);
  }

  void Double(int number, double value) {
    Varint(number << 3 | Field::kFixed64);
    Raw(std::as_bytes(std::span(&value, 1)));
  }

  template <typename List>
  void Packed(int number, const List& list) {
    const Piece bytes = std::as_bytes(std::span(list));
    if (bytes.empty()) return;
    Start(number, Field::kSized, bytes.size());
    Raw(bytes);
  }

  // A field whose content `write` writes. It is called twice.
  template <typename Write>
  void Sized(int number, Write write) {
    FieldWriter counter;
    write(counter);
    const size_t size =
        Message::PrefixSize(number, counter.size_) + counter.size_;
    if (message_ == nullptr) {
      size_ += size;
      return;
    }
    message_->Reserve(size);
    Start(number, Field::kSized, counter.size_);
    write(*this);
  }

  void Raw(Piece bytes) {
    size_ += bytes.size();
    if (message_ != nullptr) message_->AppendCopy(bytes);
  }

 private:
  void Start(int number, Field::Type type, uint64_t value) {
    Varint(number << 3 | type);
    Varint(value);
  }

  void Varint(uint64_t value) {
    size_ += (std::bit_width(value | 1) + 6) / 7;
    if (message_ != nullptr) message_->AppendVarint(value);
  }

  Message* message_;
  size_t size_ = 0;
};

void WriteKeys(std::span<const std::string_view> keys, int text_field,
               int sizes_field, FieldWriter& out) {
  if (keys.empty()) return;
  out.Sized(text_field, [&](FieldWriter& text) {
    for (const std::string_view key : keys)
      text.Raw(std::as_bytes(std::span(key)));
  });
  out.Sized(sizes_field, [&](FieldWriter& sizes) {
    for (const std::string_view key : keys) {
      const auto size = static_cast<uint32_t>(key.size());
      sizes.Raw(std::as_bytes(std::span(&size, 1)));
    }
  });
}

void WriteQuery(const ShardQuery& query, FieldWriter& out) {
  out.Number(WireQuery::kTableFieldNumber, query.table);
  out.Number(WireQuery::kOperationFieldNumber,
             static_cast<int>(query.operation) + 1);
  out.Packed(WireQuery::kIdsFieldNumber, query.ids.integers);
  WriteKeys(query.ids.strings, WireQuery::kKeysFieldNumber,
            WireQuery::kKeySizesFieldNumber, out);
  out.Packed(WireQuery::kLengthsFieldNumber, query.lengths);
  out.Packed(WireQuery::kFactorsFieldNumber, query.factors);
  out.Number(WireQuery::kFirstColumnFieldNumber, query.first_column);
  out.Number(WireQuery::kColumnCountFieldNumber, query.column_count);
  if (query.clip.max_norm > 0) {
    out.Double(WireQuery::kMaxNormFieldNumber, query.clip.max_norm);
    out.Double(WireQuery::kNormTypeFieldNumber, query.clip.norm_type);
  }
  if (!query.ranks()) return;
  const Ranking& ranking = *query.ranking;
  out.Number(WireQuery::kKFieldNumber, ranking.k);
  out.Packed(WireQuery::kExcludedIdsFieldNumber, ranking.excluded.integers);
  WriteKeys(ranking.excluded.strings, WireQuery::kExcludedKeysFieldNumber,
            WireQuery::kExcludedKeySizesFieldNumber, out);
  out.Packed(WireQuery::kExcludedLengthsFieldNumber, ranking.excluded_lengths);
}

absl::Status NotACall() {
  return InvalidArgument("the call is not a valid Call");
}

// Where one of a query's lists of numbers is collected. A list may come packed,
// value by value, or in any mixture of the two.
struct NumberList {
  int number;
  size_t value_size;
  size_t size = 0;
  std::byte* data = nullptr;

  bool Takes(const Field& field) const {
    return field.number == number &&
           (field.type == Field::kSized ||
            field.type ==
                (value_size == 8 ? Field::kFixed64 : Field::kFixed32));
  }

  template <typename T>
  std::span<const T> As() const {
    ROWCALL_ASSERT(sizeof(T) == value_size);
    return {reinterpret_cast<const T*>(data), size / sizeof(T)};
  }
};

// A query's fields that are not lists.
struct Scalars {
  ShardQuery query{.clip = {0, 0}};
  int operation = v1::OPERATION_UNSPECIFIED;
  Piece keys;
  uint32_t k = 0;
  Piece excluded_keys;

  void Note(const Field& field) {
    if (field.Is(WireQuery::kTableFieldNumber, Field::kVarint)) {
      query.table = field.varint;
    } else if (field.Is(WireQuery::kOperationFieldNumber, Field::kVarint)) {
      operation = static_cast<int>(field.varint);
    } else if (field.Is(WireQuery::kKeysFieldNumber, Field::kSized)) {
      keys = field.content;
    } else if (field.Is(WireQuery::kFirstColumnFieldNumber, Field::kVarint)) {
      query.first_column = field.varint;
    } else if (field.Is(WireQuery::kColumnCountFieldNumber, Field::kVarint)) {
      query.column_count = field.varint;
    } else if (field.Is(WireQuery::kMaxNormFieldNumber, Field::kFixed64)) {
      std::memcpy(&query.clip.max_norm, field.content.data(), sizeof(double));
    } else if (field.Is(WireQuery::kNormTypeFieldNumber, Field::kFixed64)) {
      std::memcpy(&query.clip.norm_type, field.content.data(), sizeof(double));
    } else if (field.Is(WireQuery::kKFieldNumber, Field::kVarint)) {
      k = field.varint;
    } else if (field.Is(WireQuery::kExcludedKeysFieldNumber, Field::kSized)) {
      excluded_keys = field.content;
    }
  }
};

}  // namespace

void AppendCall(const CallHeading& heading, std::span<const ShardQuery> queries,
                Message& request) {
  const auto write = [&](FieldWriter& out) {
    out.Number(WireCall::kIdFieldNumber, heading.id);
    out.Number(WireCall::kTimeoutMicrosFieldNumber, heading.timeout_micros);
    out.Packed(WireCall::kModelFieldNumber, heading.model);
    out.Number(WireCall::kVersionFieldNumber, heading.version);
    out.Packed(WireCall::kContentIdFieldNumber, heading.content_id);
    for (const ShardQuery& query : queries) {
      out.Sized(WireCall::kQueriesFieldNumber,
                [&](FieldWriter& inner) { WriteQuery(query, inner); });
    }
  };
  FieldWriter(&request).Sized(v1::ExchangeRequest::kCallsFieldNumber, write);
}

size_t EncodedSizeBound(std::span<const ShardQuery> queries) {
  constexpr size_t kTagsAndScalars = 96;
  const auto size_of = [](const IdList& ids) {
    return ids.integers.size_bytes() + ids.strings.size() * sizeof(uint32_t) +
           ids.text_bytes();
  };
  size_t size = 0;
  for (const ShardQuery& query : queries) {
    size += kTagsAndScalars + size_of(query.ids) + query.lengths.size_bytes() +
            query.factors.size_bytes();
    if (!query.ranks()) continue;
    size += kTagsAndScalars + size_of(query.ranking->excluded) +
            query.ranking->excluded_lengths.size_bytes();
  }
  return size;
}

absl::Status DecodedCall::Decode(Piece call, Reservation& memory) {
  size_t count = 0;
  Piece model;
  Piece content_id;
  const bool valid = VisitFields(call, [&](const Field& field) {
    if (field.Is(WireCall::kIdFieldNumber, Field::kVarint)) {
      heading_.id = field.varint;
    } else if (field.Is(WireCall::kTimeoutMicrosFieldNumber, Field::kVarint)) {
      heading_.timeout_micros = field.varint;
    } else if (field.Is(WireCall::kModelFieldNumber, Field::kSized)) {
      model = field.content;
    } else if (field.Is(WireCall::kVersionFieldNumber, Field::kVarint)) {
      heading_.version = field.varint;
    } else if (field.Is(WireCall::kContentIdFieldNumber, Field::kSized)) {
      content_id = field.content;
    } else if (field.Is(WireCall::kQueriesFieldNumber, Field::kSized)) {
      ++count;
    }
  });
  if (!valid) return NotACall();
  // Each query of a request may bring two stand-in rows.
  if (count > 3 * kMaxQueries) {
    return ResourceExhausted("the call has {} queries; the most is {}", count,
                             3 * kMaxQueries);
  }

  const size_t size = call.size() + count * alignof(int64_t);
  RETURN_IF_ERROR(
      memory.Add(size + count * (sizeof(ShardQuery) + 6 * sizeof(Keys))));
  lists_ = std::make_unique_for_overwrite<std::byte[]>(size);
  unused_ = {lists_.get(), size};
  heading_.model = Keep(model);
  heading_.content_id = Keep(content_id);
  queries_.reserve(count);
  absl::Status status;
  VisitFields(call, [&](const Field& field) {
    if (status.ok() && field.Is(WireCall::kQueriesFieldNumber, Field::kSized))
      status = DecodeQuery(field.content, memory);
  });
  return status;
}

absl::Status DecodedCall::DecodeQuery(Piece query, Reservation& memory) {
  Scalars scalars;
  // The widest come first, so that aligning them aligns them all.
  std::array<NumberList, 7> lists = {
      {{WireQuery::kIdsFieldNumber, 8},
       {WireQuery::kExcludedIdsFieldNumber, 8},
       {WireQuery::kExcludedKeySizesFieldNumber, 4},
       {WireQuery::kExcludedLengthsFieldNumber, 4},
       {WireQuery::kKeySizesFieldNumber, 4},
       {WireQuery::kLengthsFieldNumber, 4},
       {WireQuery::kFactorsFieldNumber, 4}}};
  bool whole_values = true;
  const bool valid = VisitFields(query, [&](const Field& field) {
    scalars.Note(field);
    for (NumberList& list : lists) {
      if (!list.Takes(field)) continue;
      list.size += field.content.size();
      whole_values &= (field.content.size() & (list.value_size - 1)) == 0;
    }
  });
  if (!valid || !whole_values) return NotACall();
  if (scalars.operation == v1::OPERATION_UNSPECIFIED ||
      !v1::Operation_IsValid(scalars.operation)) {
    return InvalidArgument("operation {} is unknown", scalars.operation);
  }

  unused_ =
      unused_.subspan((lists_.get() - unused_.data()) & (alignof(int64_t) - 1));
  for (NumberList& list : lists) {
    ROWCALL_ASSERT(list.size <= unused_.size());
    list.data = unused_.data();
    unused_ = unused_.subspan(std::exchange(list.size, 0));
  }
  VisitFields(query, [&](const Field& field) {
    for (NumberList& list : lists) {
      if (!list.Takes(field)) continue;
      CopyTo(field.content, list.data + list.size);
      list.size += field.content.size();
    }
  });

  const auto& [ids, excluded_ids, excluded_sizes, excluded_lengths, key_sizes,
               lengths, factors] = lists;
  ShardQuery& decoded = queries_.emplace_back(scalars.query);
  decoded.operation = static_cast<Operation>(scalars.operation - 1);
  decoded.ids.integers = ids.As<int64_t>();
  decoded.lengths = lengths.As<uint32_t>();
  decoded.factors = factors.As<float>();

  ASSIGN_OR_RETURN(decoded.ids.strings,
                   SplitKeys(scalars.keys, key_sizes.As<uint32_t>(), memory));
  if (!decoded.ranks()) return absl::OkStatus();

  RETURN_IF_ERROR(memory.Add(2 * sizeof(Ranking)));
  Ranking& ranking =
      rankings_.emplace_front(Ranking{scalars.k,
                                      {excluded_ids.As<int64_t>()},
                                      excluded_lengths.As<uint32_t>()});
  decoded.ranking = &ranking;
  ASSIGN_OR_RETURN(
      ranking.excluded.strings,
      SplitKeys(scalars.excluded_keys, excluded_sizes.As<uint32_t>(), memory));
  return absl::OkStatus();
}

absl::StatusOr<std::span<const std::string_view>> DecodedCall::SplitKeys(
    Piece bytes, std::span<const uint32_t> sizes, Reservation& memory) {
  if (sizes.empty()) return std::span<const std::string_view>();
  RETURN_IF_ERROR(memory.Add(sizes.size() * sizeof(std::string_view)));
  Keys& keys = keys_.emplace_back();
  keys.reserve(sizes.size());
  std::string_view text = Keep(bytes);
  for (const uint32_t size : sizes) {
    if (size > text.size())
      return InvalidArgument("key_sizes run past the end of keys");
    keys.push_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return std::span<const std::string_view>(keys);
}

std::string_view DecodedCall::Keep(Piece text) {
  ROWCALL_ASSERT(text.size() <= unused_.size());
  CopyTo(text, unused_.data());
  const auto* kept = reinterpret_cast<const char*>(unused_.data());
  unused_ = unused_.subspan(text.size());
  return {kept, text.size()};
}

uint64_t IdOfCall(Piece call) {
  uint64_t id = 0;
  VisitFields(call, [&](const Field& field) {
    if (field.Is(WireCall::kIdFieldNumber, Field::kVarint)) id = field.varint;
  });
  return id;
}

}  // namespace rowcall::codec

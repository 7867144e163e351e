#include "net/codec/lookup_server_codec.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/kernels/kernels.h"
#include "net/codec/description_codec.h"
#include "net/codec/spans.h"

namespace rowcall::codec {
namespace {

template <typename T>
std::optional<std::span<const T>> ViewIfAny(
    const google::protobuf::RepeatedField<T>& field) {
  if (field.empty()) return std::nullopt;
  return View(field);
}

std::optional<Id> DecodeId(const v1::Id& id) {
  switch (id.kind_case()) {
    case v1::Id::kId:
      return id.id();
    case v1::Id::kKey:
      return id.key();
    case v1::Id::kByteKey:
      return id.byte_key();
    default:
      return std::nullopt;
  }
}

// `keys` must have room for them.
template <typename List>
absl::StatusOr<std::span<const std::string_view>> DecodeKeys(
    const List& text, const List& bytes, std::vector<std::string_view>& keys) {
  if (!text.empty() && !bytes.empty()) {
    return InvalidArgument("give keys or byte_keys, not both");
  }
  const List& strings = text.empty() ? bytes : text;
  for (const auto& key : strings) keys.emplace_back(key);
  return std::span<const std::string_view>(keys).last(strings.size());
}

int64_t CountKeys(const v1::Query& query) {
  return int64_t{query.keys_size()} + query.byte_keys_size() +
         query.top_k().excluded_keys_size() +
         query.top_k().excluded_byte_keys_size();
}

absl::Status DecodeTopK(const v1::Query& message,
                        std::vector<std::string_view>& keys, Query& query) {
  if (message.has_top_k() != (message.metric() >= v1::METRIC_TOP_DOT)) {
    return InvalidArgument(
        "top_k goes with METRIC_TOP_DOT or METRIC_TOP_COSINE, which an older "
        "server refuses; give both or neither");
  }
  if (!message.has_top_k()) return absl::OkStatus();
  const v1::TopK& top = message.top_k();
  query.top_k = {.k = top.k(),
                 .vectors = top.has_vectors() ? top.vectors() : 1,
                 .among = top.among(),
                 .excluded_ids = View(top.excluded_ids()),
                 .excluded_lengths = ViewIfAny(top.excluded_lengths())};
  ASSIGN_OR_RETURN(
      query.top_k->excluded_keys,
      DecodeKeys(top.excluded_keys(), top.excluded_byte_keys(), keys));
  return absl::OkStatus();
}

absl::Status DecodeQuery(const v1::Query& message,
                         std::vector<std::string_view>& keys, Query& query) {
  RETURN_IF_ERROR(DecodeEnums({message.combiner(), message.on_missing(),
                               message.metric(), message.dtype()},
                              query));
  RETURN_IF_ERROR(DecodeTopK(message, keys, query));
  query.table = message.table();
  query.ids = View(message.ids());
  ASSIGN_OR_RETURN(query.keys,
                   DecodeKeys(message.keys(), message.byte_keys(), keys));
  if (message.has_shape()) {
    query.shape.emplace(message.shape().dims().begin(),
                        message.shape().dims().end());
  }
  query.lengths = ViewIfAny(message.lengths());
  query.offsets = ViewIfAny(message.offsets());
  if (message.has_sparse()) {
    const auto& shape = message.sparse().dense_shape();
    query.sparse = {View(message.sparse().indices()),
                    {shape.begin(), shape.end()}};
  }
  query.weights = ViewIfAny(message.weights());
  if (message.has_columns())
    query.columns = {message.columns().begin(), message.columns().end()};
  if (message.has_max_norm()) query.max_norm = message.max_norm();
  if (message.has_norm_type()) query.norm_type = message.norm_type();
  query.default_id = DecodeId(message.default_id());
  query.padding_id = DecodeId(message.padding_id());
  query.empty_bag_id = DecodeId(message.empty_bag_id());
  // A metric tells no vectors at all from no scoring.
  if (!message.score_against().empty() ||
      message.metric() != v1::METRIC_UNSPECIFIED) {
    query.score_against = View(message.score_against());
  }
  return absl::OkStatus();
}

void SpellOut(const Tensor& values, v1::Result& message) {
  const auto add_integers = [&](auto numbers) {
    message.mutable_int_values()->Add(numbers.begin(), numbers.end());
  };
  switch (values.dtype()) {
    case DType::kInt8:
      return add_integers(values.values<int8_t>());
    case DType::kUInt8:
    case DType::kBool:
      return add_integers(values.values<uint8_t>());
    case DType::kInt16:
      return add_integers(values.values<int16_t>());
    case DType::kInt32:
      return add_integers(values.values<int32_t>());
    case DType::kInt64:
      return add_integers(values.values<int64_t>());
    default:
      if (values.size() == 0) return;
      const RowAddress all = values.data();
      const RowFormat format{.dtype = values.dtype(),
                             .width = static_cast<size_t>(values.size())};
      message.mutable_float_values()->Resize(values.size(), 0);
      kernels::Convert({{&all, 1}, RowSlice::Whole(format)}, DType::kFloat64,
                       reinterpret_cast<std::byte*>(
                           message.mutable_float_values()->mutable_data()));
  }
}

void AppendResult(const Result& result, bool readable, Message& out) {
  const Tensor& values = result.values;
  v1::Result message;
  message.set_dtype(Encode(values.dtype()));
  Append<int64_t>(values.shape(), *message.mutable_shape());
  Append<int64_t>(result.missing, *message.mutable_missing());
  Append<int64_t>(result.unavailable, *message.mutable_unavailable());
  Append<int64_t>(result.lengths, *message.mutable_lengths());
  Append<int64_t>(result.ids, *message.mutable_ids());
  if (!result.keys.empty()) {
    (std::ranges::all_of(result.keys, IsUtf8) ? message.mutable_keys()
                                              : message.mutable_byte_keys())
        ->Add(result.keys.begin(), result.keys.end());
  }
  if (readable) SpellOut(values, message);

  const Piece data = readable ? Piece() : values.bytes();
  const size_t data_field =
      data.empty()
          ? 0
          : Message::PrefixSize(v1::Result::kDataFieldNumber, data.size()) +
                data.size();
  out.AppendPrefix(v1::LookupResponse::kResultsFieldNumber,
                   message.ByteSizeLong() + data_field);
  out.Append(message);
  if (data.empty()) return;
  out.AppendPrefix(v1::Result::kDataFieldNumber, data.size());
  out.Append(data, std::make_shared<Tensor>(values));
}

}  // namespace

absl::Status DecodeEnums(const QueryEnums& enums, Query& query) {
  const auto unknown = [](const char* field, int value) {
    return InvalidArgument("{} {} is unknown to this release", field, value);
  };
  const auto [combiner, on_missing, metric, dtype] = enums;
  if (!v1::Combiner_IsValid(combiner)) return unknown("combiner", combiner);
  if (!v1::OnMissing_IsValid(on_missing))
    return unknown("on_missing", on_missing);
  if (!v1::Metric_IsValid(metric)) return unknown("metric", metric);
  if (!v1::DType_IsValid(dtype)) return unknown("dtype", dtype);
  query.combiner = static_cast<Combiner>(combiner);
  if (on_missing != v1::ON_MISSING_UNSPECIFIED) {
    query.on_missing = static_cast<OnMissing>(on_missing - 1);
  }
  if (metric == v1::METRIC_COSINE || metric == v1::METRIC_TOP_COSINE)
    query.metric = Metric::kCosine;
  query.dtype = Decode(static_cast<v1::DType>(dtype));
  return absl::OkStatus();
}

int64_t DecodedBytes(const v1::LookupRequest& message) {
  const auto text_of = [](const v1::Id& id) {
    return id.key().size() + id.byte_key().size();
  };
  int64_t copied = message.model().size();
  int64_t keys = 0;
  for (const v1::Query& query : message.queries()) {
    keys += CountKeys(query);
    // Planning copies the ids of stand-ins once more.
    copied += sizeof(Query) + query.table().size() +
              sizeof(int64_t) * (query.shape().dims_size() +
                                 query.sparse().dense_shape_size()) +
              2 * (text_of(query.default_id()) + text_of(query.padding_id()) +
                   text_of(query.empty_bag_id()));
  }
  return keys * sizeof(std::string_view) + 2 * copied;
}

absl::StatusOr<DecodedRequest> Decode(const v1::LookupRequest& message) {
  size_t keys = 0;
  for (const v1::Query& query : message.queries()) {
    keys += CountKeys(query);
  }
  DecodedRequest decoded{.request = {.model = message.model(),
                                     .version = message.version(),
                                     .min_version = message.min_version(),
                                     .allow_partial = message.allow_partial()}};
  decoded.keys.reserve(keys);
  decoded.request.queries.reserve(message.queries_size());
  for (const v1::Query& query : message.queries()) {
    const absl::Status status = DecodeQuery(
        query, decoded.keys, decoded.request.queries.emplace_back());
    if (!status.ok()) return Annotate(status, "table " + Quote(query.table()));
  }
  return decoded;
}

absl::StatusOr<Message> Encode(const Reply& reply, bool readable,
                               const Limits& limits, Reservation& memory) {
  constexpr int64_t kLargestMessage = std::numeric_limits<int32_t>::max();
  int64_t values = 0;
  int64_t positions = 0;
  int64_t text = 0;
  for (const Result& result : reply.results) {
    values += result.values.size();
    positions += result.missing.size() + result.unavailable.size() +
                 result.lengths.size() + result.ids.size();
    for (const std::string& key : result.keys) text += 32 + key.size();
  }
  if (readable &&
      values * 8 > std::min(limits.max_reply_bytes, kLargestMessage / 2)) {
    return ResourceExhausted(
        "{} readable values are above the reply limit; turn readable off",
        values);
  }
  // A number is in the reply's list or a message's, and in an encoding that
  // may be copied as it grows.
  RETURN_IF_ERROR(
      memory.Add(32 * (positions + (readable ? values : 0)) + 4 * text));
  v1::LookupResponse header;
  header.set_version(reply.version);
  Append<int>(reply.failed_shards, *header.mutable_failed_shards());
  Message message;
  message.Append(header);
  for (const Result& result : reply.results)
    AppendResult(result, readable, message);
  if (message.size() > kLargestMessage) {
    return ResourceExhausted(
        "a reply of {} does not fit in a gRPC message; split the request",
        FormatBytes(message.size()));
  }
  return message;
}

}  // namespace rowcall::codec

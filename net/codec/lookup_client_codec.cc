#include "net/codec/lookup_client_codec.h"

#include <algorithm>
#include <memory>

#include "core/base/copy.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "net/codec/description_codec.h"

namespace rowcall {
namespace {

template <typename Range, typename Field>
void Copy(const Range& values, Field* field) {
  field->Reserve(static_cast<int>(values.size()));
  CopyTo(values, field->AddNAlreadyReserved(static_cast<int>(values.size())));
}

void EncodeId(const Id& id, v1::Id* message) {
  if (const auto* number = std::get_if<int64_t>(&id)) {
    message->set_id(*number);
  } else {
    message->set_byte_key(std::get<std::string>(id));
  }
}

// Protocol Buffers cannot tell an empty list from none, so a server would
// answer these mistakes as if the field had been left out.
absl::Status CheckEmptyLists(const Query& query) {
  const size_t ids = query.ids.size() + query.keys.size();
  if (query.offsets && query.offsets->empty()) {
    return InvalidArgument("offsets is empty; it must start with 0");
  }
  if (ids > 0 && query.weights && query.weights->empty()) {
    return InvalidArgument("there are 0 weights for {} ids", ids);
  }
  if (ids > 0 && query.score_against && query.score_against->empty() &&
      !query.top_k) {
    return InvalidArgument("score_against has no vectors for {} ids", ids);
  }
  if (const auto& top = query.top_k; top && top->vectors > 0 &&
                                     top->excluded_lengths &&
                                     top->excluded_lengths->empty()) {
    return InvalidArgument("got 0 lists to exclude for {} vectors",
                           top->vectors);
  }
  return absl::OkStatus();
}

void EncodeBags(const Query& query, v1::Query& message) {
  static_assert(static_cast<int>(Combiner::kMax) == v1::COMBINER_MAX);
  message.set_combiner(static_cast<v1::Combiner>(query.combiner));
  if (query.lengths) Copy(*query.lengths, message.mutable_lengths());
  if (query.offsets) {
    Copy(*query.offsets, message.mutable_offsets());
  } else if (query.lengths && query.lengths->empty()) {
    message.add_offsets(0);
  }
  if (query.sparse) {
    v1::SparseBags* sparse = message.mutable_sparse();
    Copy(query.sparse->indices, sparse->mutable_indices());
    Copy(query.sparse->dense_shape, sparse->mutable_dense_shape());
  }
  if (query.weights) Copy(*query.weights, message.mutable_weights());
}

void EncodeTopK(const TopK& top, v1::TopK& message) {
  message.set_k(top.k);
  message.set_vectors(top.vectors);
  message.set_among(top.among);
  Copy(top.excluded_ids, message.mutable_excluded_ids());
  for (const std::string_view key : top.excluded_keys) {
    message.add_excluded_byte_keys(key.data(), key.size());
  }
  if (top.excluded_lengths)
    Copy(*top.excluded_lengths, message.mutable_excluded_lengths());
}

void EncodeQuery(const Query& query, v1::Query& message) {
  message.set_table(query.table);
  Copy(query.ids, message.mutable_ids());
  for (const std::string_view key : query.keys) {
    message.add_byte_keys(key.data(), key.size());
  }
  if (query.shape) Copy(*query.shape, message.mutable_shape()->mutable_dims());
  EncodeBags(query, message);

  if (query.columns) {
    message.mutable_columns()->set_begin(query.columns->begin);
    message.mutable_columns()->set_end(query.columns->end);
  }
  if (query.max_norm) message.set_max_norm(*query.max_norm);
  if (query.norm_type != 2) message.set_norm_type(query.norm_type);

  static_assert(static_cast<int>(OnMissing::kSkip) + 1 == v1::ON_MISSING_SKIP);
  message.set_on_missing(
      static_cast<v1::OnMissing>(static_cast<int>(query.on_missing) + 1));
  if (query.default_id)
    EncodeId(*query.default_id, message.mutable_default_id());
  if (query.padding_id)
    EncodeId(*query.padding_id, message.mutable_padding_id());
  if (query.empty_bag_id) {
    EncodeId(*query.empty_bag_id, message.mutable_empty_bag_id());
  }

  if (query.score_against) {
    Copy(*query.score_against, message.mutable_score_against());
    message.set_metric(v1::METRIC_DOT);
  }
  if (query.metric == Metric::kCosine) message.set_metric(v1::METRIC_COSINE);
  if (query.dtype) message.set_dtype(codec::Encode(*query.dtype));
  if (query.top_k) {
    EncodeTopK(*query.top_k, *message.mutable_top_k());
    message.set_metric(query.metric == Metric::kCosine ? v1::METRIC_TOP_COSINE
                                                       : v1::METRIC_TOP_DOT);
  }
}

absl::StatusOr<Tensor> TakeValues(const Query& query, v1::Result& message) {
  const std::optional<DType> dtype = codec::Decode(message.dtype());
  if (!dtype) return Internal("the server sent values of an unknown type");
  Dims shape(message.shape().begin(), message.shape().end());
  auto data = std::make_shared<std::string>(std::move(*message.mutable_data()));
  const auto bytes = std::as_bytes(std::span(*data));
  if (!query.out) {
    return Tensor::Borrow(*dtype, std::move(shape), bytes, std::move(data));
  }
  if (query.out->size() < bytes.size()) {
    return InvalidArgument("out has {} bytes, but the result needs {}",
                           query.out->size(), bytes.size());
  }
  CopyTo(bytes, query.out->data());
  return Tensor::Borrow(*dtype, std::move(shape),
                        query.out->first(bytes.size()));
}

}  // namespace

absl::Status EncodeLookup(const Request& request, v1::LookupRequest& message) {
  message.set_model(request.model);
  message.set_version(request.version);
  message.set_min_version(request.min_version);
  message.set_allow_partial(request.allow_partial);
  for (const Query& query : request.queries) {
    if (const absl::Status status = CheckEmptyLists(query); !status.ok()) {
      return Annotate(status, "table " + Quote(query.table));
    }
    EncodeQuery(query, *message.add_queries());
  }
  return absl::OkStatus();
}

absl::StatusOr<Reply> DecodeLookup(const Request& request,
                                   v1::LookupResponse& message) {
  if (std::cmp_not_equal(message.results_size(), request.queries.size())) {
    return Internal("the server sent {} results for {} queries",
                    message.results_size(), request.queries.size());
  }
  Reply reply;
  reply.version = message.version();
  reply.failed_shards.assign(message.failed_shards().begin(),
                             message.failed_shards().end());
  for (v1::Result& from : *message.mutable_results()) {
    const Query& query = request.queries[reply.results.size()];
    Result& result = reply.results.emplace_back();
    ASSIGN_OR_RETURN(result.values, TakeValues(query, from));
    result.missing.assign(from.missing().begin(), from.missing().end());
    result.unavailable.assign(from.unavailable().begin(),
                              from.unavailable().end());
    result.lengths.assign(from.lengths().begin(), from.lengths().end());
    result.ids.assign(from.ids().begin(), from.ids().end());
    const auto& keys = from.keys().empty() ? from.byte_keys() : from.keys();
    result.keys.assign(keys.begin(), keys.end());
  }
  return reply;
}

}  // namespace rowcall

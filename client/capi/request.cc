#include "client/capi/request.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "core/base/status.h"
#include "core/lookup/plan.h"
#include "core/storage/table_info.h"
#include "net/codec/lookup_server_codec.h"

namespace rowcall::capi {
namespace {

// Copies a struct as the caller's header had it. A shorter one lacks fields,
// which then have their defaults. A longer one must not use what it adds.
template <typename T>
absl::StatusOr<T> ReadSized(const void* given, size_t size, size_t first_size) {
  constexpr size_t kLargest = 4096;
  if (size < first_size || size > kLargest) {
    return InvalidArgument(
        "{} is not the size of a struct; start the request as "
        "ROWCALL_REQUEST_INIT",
        size);
  }
  const std::span bytes(static_cast<const std::byte*>(given), size);
  const size_t known = std::min(size, sizeof(T));
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte byte) {
        return byte != std::byte{0};
      })) {
    return InvalidArgument(
        "the request uses a field that this library lacks; upgrade librowcall");
  }
  T copy{};
  std::memcpy(&copy, given, known);
  return copy;
}

// Views a query's lists, and keeps the first fault in any of them.
class Lists {
 public:
  template <typename T>
  std::optional<std::span<const T>> View(const rowcall_list& list,
                                         std::string_view name) {
    constexpr size_t kMostBytes = size_t{1} << 40;
    if (list.data == nullptr) {
      if (list.count == 0) return std::nullopt;
      status_.Update(
          InvalidArgument("{} is NULL, but its count is {}", name, list.count));
    } else if (reinterpret_cast<uintptr_t>(list.data) % alignof(T) != 0) {
      status_.Update(
          InvalidArgument("{} is not aligned to {} bytes", name, alignof(T)));
    } else if (list.count > kMostBytes / sizeof(T)) {
      status_.Update(
          InvalidArgument("{} cannot have a count of {}", name, list.count));
    } else {
      return std::span(static_cast<const T*>(list.data), list.count);
    }
    return std::nullopt;
  }

  // Null unless the list is given with that count.
  template <typename T>
  const T* Exactly(size_t count, const rowcall_list& list,
                   std::string_view name) {
    const auto view = View<T>(list, name);
    if (!view) return nullptr;
    if (view->size() == count) return view->data();
    status_.Update(InvalidArgument("{} has a count of {}, not {}", name,
                                   view->size(), count));
    return nullptr;
  }

  std::optional<Dims> Shape(const rowcall_list& list, std::string_view name) {
    const auto view = View<int64_t>(list, name);
    return view ? std::optional(Dims(view->begin(), view->end()))
                : std::nullopt;
  }

  std::optional<Id> OneId(const rowcall_id& id, std::string_view name) {
    const auto* integer = Exactly<int64_t>(1, id.integer, name);
    const auto key = View<char>(id.key, name);
    if (integer != nullptr && key) {
      status_.Update(InvalidArgument("{} has both an integer and a key", name));
    }
    if (key) return std::string(key->begin(), key->end());
    return integer == nullptr ? std::nullopt : std::optional<Id>(*integer);
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

absl::Status SplitKeys(std::span<const char> text,
                       std::span<const int64_t> ends,
                       std::vector<std::string_view>& keys) {
  keys.reserve(ends.size());
  int64_t begin = 0;
  for (const int64_t end : ends) {
    if (end < begin || end > std::ssize(text)) {
      return InvalidArgument("key {} ends at {}, which is not in [{}, {}]",
                             keys.size(), end, begin, text.size());
    }
    keys.emplace_back(text.data() + begin, end - begin);
    begin = end;
  }
  return absl::OkStatus();
}

// Sets `ids`, or `keys` if there is `text`.
absl::Status ViewIds(std::optional<std::span<const int64_t>> numbers,
                     std::optional<std::span<const char>> text,
                     DecodedRequest& decoded, std::span<const int64_t>& ids,
                     std::span<const std::string_view>& keys) {
  ids = numbers.value_or(ids);
  if (!text) return absl::OkStatus();
  RETURN_IF_ERROR(
      SplitKeys(*text, std::exchange(ids, {}), decoded.keys.emplace_back()));
  keys = decoded.keys.back();
  return absl::OkStatus();
}

absl::Status DecodeTopK(const rowcall_query& given, DecodedRequest& decoded,
                        Lists& lists) {
  const auto* k = lists.Exactly<int64_t>(1, given.top_k, "top_k");
  const auto* vectors = lists.Exactly<int64_t>(1, given.vectors, "vectors");
  const auto ids = lists.View<int64_t>(given.excluded_ids, "excluded_ids");
  const auto text =
      lists.View<char>(given.excluded_key_text, "excluded_key_text");
  const auto lengths =
      lists.View<int64_t>(given.excluded_lengths, "excluded_lengths");
  RETURN_IF_ERROR(lists.status());
  if (k == nullptr) {
    return vectors != nullptr || ids || text || lengths ||
                   given.metric > ROWCALL_COSINE
               ? InvalidArgument("it has a field or metric that needs top_k")
               : absl::OkStatus();
  }
  TopK& top = decoded.request.queries.back().top_k.emplace(
      TopK{.k = *k,
           .vectors = vectors != nullptr ? *vectors : 1,
           .among = given.ids.data != nullptr,
           .excluded_lengths = lengths});
  return ViewIds(ids, text, decoded, top.excluded_ids, top.excluded_keys);
}

absl::Status DecodeQuery(const rowcall_query& given, DecodedRequest& decoded) {
  Query& query = decoded.request.queries.emplace_back();
  query.table = given.table;
  RETURN_IF_ERROR(codec::DecodeEnums(
      {given.combiner, given.on_missing, given.metric, given.dtype}, query));

  Lists lists;
  const auto ids = lists.View<int64_t>(given.ids, "ids");
  RETURN_IF_ERROR(ViewIds(ids, lists.View<char>(given.key_text, "key_text"),
                          decoded, query.ids, query.keys));
  query.shape = lists.Shape(given.shape, "shape");
  query.lengths = lists.View<int64_t>(given.lengths, "lengths");
  query.offsets = lists.View<int64_t>(given.offsets, "offsets");
  const auto indices = lists.View<int64_t>(given.indices, "indices");
  const auto dense_shape = lists.Shape(given.dense_shape, "dense_shape");
  if (indices || dense_shape) {
    query.sparse = {indices.value_or(std::span<const int64_t>()),
                    dense_shape.value_or(Dims())};
  }
  query.weights = lists.View<float>(given.weights, "weights");
  if (const auto* range = lists.Exactly<int64_t>(2, given.columns, "columns")) {
    query.columns = {range[0], range[1]};
  }
  if (const auto* norm = lists.Exactly<double>(1, given.max_norm, "max_norm")) {
    query.max_norm = *norm;
  }
  if (const auto* type =
          lists.Exactly<double>(1, given.norm_type, "norm_type")) {
    query.norm_type = *type;
  }
  query.default_id = lists.OneId(given.default_id, "default_id");
  query.padding_id = lists.OneId(given.padding_id, "padding_id");
  query.empty_bag_id = lists.OneId(given.empty_bag_id, "empty_bag_id");
  query.score_against = lists.View<float>(given.score_against, "score_against");
  if (lists.View<std::byte>({given.out, given.out_size}, "out")) {
    query.out = std::span(static_cast<std::byte*>(given.out), given.out_size);
  }
  return DecodeTopK(given, decoded, lists);
}

}  // namespace

absl::Status Decode(const rowcall_request* given, DecodedRequest& decoded) {
  // The structs' sizes in the first release that had them.
  constexpr size_t kRequestSize =
      offsetof(rowcall_request, allow_partial) + sizeof(int64_t);
  constexpr size_t kQuerySize =
      offsetof(rowcall_query, out_size) + sizeof(size_t);

  if (given == nullptr) return InvalidArgument("request is NULL");
  ASSIGN_OR_RETURN(const auto own, ReadSized<rowcall_request>(
                                       given, given->size, kRequestSize));
  if (own.queries == nullptr) return InvalidArgument("queries is NULL");
  RETURN_IF_ERROR(CheckQueryCount(own.query_count));
  if (!(own.timeout >= 0)) {
    return InvalidArgument("timeout is {}, not a number of seconds",
                           own.timeout);
  }

  Request& request = decoded.request;
  if (own.model != nullptr) request.model = own.model;
  request.version = own.version;
  request.min_version = own.min_version;
  request.allow_partial = own.allow_partial != 0;
  if (own.timeout > 0) request.timeout = absl::Seconds(own.timeout);
  request.queries.reserve(own.query_count);
  const auto* next = reinterpret_cast<const std::byte*>(own.queries);
  for (size_t i = 0; i < own.query_count; ++i, next += own.query_size) {
    ASSIGN_OR_RETURN(const auto query, ReadSized<rowcall_query>(
                                           next, own.query_size, kQuerySize));
    if (query.table == nullptr)
      return InvalidArgument("query {} has a NULL table", i);
    if (const absl::Status status = DecodeQuery(query, decoded); !status.ok()) {
      return InTable(status, query.table);
    }
  }
  return absl::OkStatus();
}

}  // namespace rowcall::capi

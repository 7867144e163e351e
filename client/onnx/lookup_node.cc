#include "client/onnx/lookup_node.h"

#include <algorithm>
#include <span>

#include "fmt/format.h"
#include "fmt/ranges.h"

namespace rowcall::onnx {
namespace {

template <typename T>
rowcall_list ListOf(std::span<const T> values) {
  return {values.data(), values.size()};
}

template <typename T>
rowcall_list ListOf(const std::optional<T>& value) {
  return value ? rowcall_list{&*value, 1} : rowcall_list{};
}

// Makes one read's query from the node's inputs, and keeps what that points to.
class BoundRead {
 public:
  rowcall_query Bind(const Read& read, const Context& context, size_t& input) {
    ids_ = context.Read(input++, ort::kInt64);
    std::span<const int64_t> ids = ids_.values<int64_t>();
    std::span<const int64_t> offsets;
    std::span<const float> weights;
    if (read.has_offsets)
      offsets = context.Read(input++, ort::kInt64).values<int64_t>();
    if (read.has_weights)
      weights = context.Read(input++, ort::kFloat).values<float>();
    outer_axes_ =
        read.has_offsets ? 1 : ids_.shape.size() - (read.combiner == 0 ? 0 : 1);

    // The library refuses offsets or weights that make no such window.
    if (read.is_window && (!read.has_weights || weights.size() == ids.size()) &&
        !offsets.empty() && 0 <= offsets.front() &&
        offsets.front() <= offsets.back() &&
        offsets.back() <= std::ssize(ids)) {
      const int64_t first = offsets.front();
      const size_t count = offsets.back() - first;
      if (read.has_weights) weights = weights.subspan(first, count);
      ids = ids.subspan(first, count);
      if (first > 0) {
        for (const int64_t offset : offsets)
          offsets_.push_back(std::max(offset, int64_t{-1}) - first);
        offsets = offsets_;
      }
    }
    if (read.wrap > 0 &&
        std::ranges::any_of(ids, [](int64_t id) { return id < 0; })) {
      for (const int64_t id : ids)
        wrapped_.push_back(-read.wrap <= id && id < 0 ? id + read.wrap : id);
      ids = wrapped_;
    }

    rowcall_query query{.table = read.table.c_str(),
                        .ids = ListOf(ids),
                        .offsets = ListOf(offsets),
                        .weights = ListOf(weights),
                        .max_norm = ListOf(read.max_norm),
                        .norm_type = ListOf(read.norm_type),
                        .padding_id = {.integer = ListOf(read.padding_id)},
                        .combiner = read.combiner,
                        .on_missing = read.on_missing,
                        .dtype = read.dtype};
    if (read.default_id)
      query.default_id.key = {read.default_id->data(), read.default_id->size()};
    // A scalar's shape is empty, but given.
    if (!read.has_offsets) {
      query.shape = {ids_.shape.empty() ? ids_.data : ids_.shape.data(),
                     ids_.shape.size()};
    }
    return query;
  }

  // The axes of the result before those of a row.
  size_t outer_axes() const { return outer_axes_; }

 private:
  Input ids_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> wrapped_;
  size_t outer_axes_ = 0;
};

}  // namespace

LookupNode::LookupNode(const ort::Api* api, const ort::KernelInfo* info,
                       const Settings& settings)
    : api_(api),
      model_(Attribute(api, info, "model")),
      reads_(ParseReads(Attribute(api, info, "queries"), settings)),
      connection_(Connection::For(settings, model_)) {
  if (model_.empty()) throw Error("the node names no model");
  for (const Read& read : reads_) {
    inputs_ += 1 + (read.has_offsets ? 1 : 0) + (read.has_weights ? 1 : 0);
  }
}

void LookupNode::Run(ort::KernelContext* run) const {
  const Context context(api_, run);
  context.CheckCounts(inputs_, 1 + reads_.size());
  const Input version = context.Read(0, ort::kInt64);
  if (version.count != 1) throw Error("input 0 must be one version, or 0");

  std::vector<BoundRead> bound(reads_.size());
  std::vector<rowcall_query> queries;
  queries.reserve(reads_.size());
  for (size_t i = 0, input = 1; i < reads_.size(); ++i) {
    queries.push_back(bound[i].Bind(reads_[i], context, input));
  }
  rowcall_request request = ROWCALL_REQUEST_INIT;
  request.queries = queries.data();
  request.query_count = queries.size();
  request.model = model_.c_str();
  request.version = version.values<uint64_t>()[0];

  const rowcall_reply* reply = nullptr;
  CheckCall(rowcall_lookup(connection_->client(), &request, &reply));
  const std::unique_ptr<const rowcall_reply, int (*)(const rowcall_reply*)>
      owner(reply, rowcall_release);

  context.Write(0, ort::kInt64, {},
                std::as_bytes(std::span(&reply->version, 1)));
  for (size_t i = 0; i < reads_.size(); ++i) {
    const Read& read = reads_[i];
    const rowcall_result& result = *reply->results[i];
    const std::span shape(static_cast<const int64_t*>(result.shape.data),
                          result.shape.count);
    const auto row_shape = shape.subspan(bound[i].outer_axes());
    if (!std::ranges::equal(row_shape, read.row_shape)) {
      throw Error(fmt::format("table \"{}\" has rows of shape [{}] in version "
                              "{}, but the graph was made for [{}]; "
                              "split the model again, or roll the version back",
                              read.table, fmt::join(row_shape, ", "),
                              reply->version, fmt::join(read.row_shape, ", ")),
                  ort::kFail);
    }
    context.Write(1 + i, read.element_type, shape,
                  {static_cast<const std::byte*>(result.values), result.size});
  }
}

}  // namespace rowcall::onnx

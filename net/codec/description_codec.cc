#include "net/codec/description_codec.h"

#include <memory>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall::codec {
namespace {

// These enums list the same values in the same order on both sides; the
// protocol's start at 1, after their unspecified value.
template <typename Wire, typename Enum>
Wire EncodeEnum(Enum value) {
  return static_cast<Wire>(static_cast<int>(value) + 1);
}

template <typename Enum>
std::optional<Enum> DecodeEnum(int value, Enum last) {
  if (value < 1 || value > static_cast<int>(last) + 1) return std::nullopt;
  return static_cast<Enum>(value - 1);
}

void EncodeTo(const ModelInfo& model, v1::ModelInfo& message) {
  message.set_name(model.name);
  message.set_version(model.version);
  message.set_content_id(model.content_id);
  message.set_created_unix(model.created_unix);
  message.mutable_metadata()->insert(model.metadata.begin(),
                                     model.metadata.end());
  for (const TableInfo& table : model.tables) {
    v1::TableInfo& entry = *message.add_tables();
    entry.set_name(table.name);
    entry.set_dtype(Encode(table.dtype));
    entry.set_quantization(static_cast<v1::Quantization>(table.quantization));
    entry.set_key_type(EncodeEnum<v1::KeyType>(table.key_type));
    entry.set_rows(table.rows);
    entry.set_base_rows(table.base_rows);
    entry.mutable_row_shape()->Add(table.row_shape.begin(),
                                   table.row_shape.end());
  }
}

absl::StatusOr<ModelInfo> DecodeModel(const v1::ModelInfo& message) {
  ModelInfo model{.name = message.name(),
                  .version = message.version(),
                  .content_id = message.content_id(),
                  .created_unix = message.created_unix()};
  for (const auto& entry : message.metadata()) {
    model.metadata.emplace(entry.first, entry.second);
  }
  for (const v1::TableInfo& table : message.tables()) {
    const auto dtype = Decode(table.dtype());
    const auto key_type = DecodeEnum(table.key_type(), KeyType::kString);
    if (!dtype || !key_type ||
        !v1::Quantization_IsValid(table.quantization())) {
      return FailedPrecondition(
          "table {} is of a kind that this release does not know; upgrade it",
          Quote(table.name()));
    }
    model.tables.push_back(
        {.name = table.name(),
         .dtype = *dtype,
         .quantization = static_cast<Quantization>(table.quantization()),
         .key_type = *key_type,
         .rows = table.rows(),
         .base_rows = table.base_rows(),
         .row_shape = {table.row_shape().begin(), table.row_shape().end()}});
  }
  return model;
}

void EncodeTo(const ModelStatus& status, v1::ModelStatus& message) {
  message.set_name(status.name);
  message.set_serving(status.serving);
  message.set_next(status.next);
  message.set_loading(status.loading);
  message.mutable_held()->Add(status.held.begin(), status.held.end());
  message.mutable_refused()->insert(status.refused.begin(),
                                    status.refused.end());
  for (const TableHolding& table : status.tables) {
    v1::TableHolding& entry = *message.add_tables();
    entry.set_name(table.name);
    entry.set_rows(table.rows);
    entry.set_bytes(table.bytes);
    entry.set_mirrored(table.mirrored);
    entry.set_on_disk(table.on_disk);
    entry.set_disk_bytes(table.disk_bytes);
  }
}

ModelStatus DecodeStatus(const v1::ModelStatus& message) {
  ModelStatus status{.name = message.name(),
                     .serving = message.serving(),
                     .next = message.next(),
                     .loading = message.loading(),
                     .held = {message.held().begin(), message.held().end()}};
  for (const auto& entry : message.refused()) {
    status.refused.emplace(entry.first, entry.second);
  }
  for (const v1::TableHolding& table : message.tables()) {
    status.tables.push_back({table.name(), table.rows(), table.bytes(),
                             table.mirrored(), table.on_disk(),
                             table.disk_bytes()});
  }
  return status;
}

absl::StatusOr<Layout> DecodeLayout(int shards, v1::Strategy strategy) {
  const auto known = DecodeEnum(strategy, Strategy::kDiv);
  if (!known || shards < 1 || shards > kMaxShards) {
    return FailedPrecondition("{} shards by strategy {} is no known layout",
                              shards, static_cast<int>(strategy));
  }
  return Layout{.shards = shards, .strategy = *known};
}

}  // namespace

v1::DType Encode(DType dtype) { return EncodeEnum<v1::DType>(dtype); }

std::optional<DType> Decode(v1::DType dtype) {
  return DecodeEnum(dtype, DType::kBool);
}

v1::DescribeResponse Encode(const Description& description) {
  v1::DescribeResponse message;
  message.set_shards(description.shards);
  message.set_strategy(EncodeEnum<v1::Strategy>(description.strategy));
  message.set_max_ids(description.limits.max_ids);
  message.set_max_reply_bytes(description.limits.max_reply_bytes);
  for (const ModelInfo& model : description.models) {
    EncodeTo(model, *message.add_models());
  }
  for (const ServerInfo& server : description.servers) {
    v1::ServerInfo& entry = *message.add_servers();
    entry.set_address(server.address);
    if (server.shard >= 0) entry.set_shard(server.shard);
    entry.set_ready(server.ready);
    entry.set_problem(server.problem);
    entry.set_transport(server.transport);
    for (const ModelStatus& status : server.models) {
      EncodeTo(status, *entry.add_models());
    }
  }
  return message;
}

absl::StatusOr<Description> Decode(const v1::DescribeResponse& message) {
  ASSIGN_OR_RETURN(const Layout layout,
                   DecodeLayout(message.shards(), message.strategy()));
  Description description{
      .shards = layout.shards,
      .strategy = layout.strategy,
      .limits = {message.max_ids(), message.max_reply_bytes()}};
  for (const v1::ModelInfo& model : message.models()) {
    ASSIGN_OR_RETURN(description.models.emplace_back(), DecodeModel(model));
  }
  for (const v1::ServerInfo& entry : message.servers()) {
    ServerInfo server{.address = entry.address(),
                      .shard = entry.has_shard() ? entry.shard() : -1,
                      .ready = entry.ready(),
                      .problem = entry.problem(),
                      .transport = entry.transport()};
    for (const v1::ModelStatus& status : entry.models()) {
      server.models.push_back(DecodeStatus(status));
    }
    description.servers.push_back(std::move(server));
  }
  return description;
}

v1::Report Encode(const Report& report) {
  v1::Report message;
  message.set_server_id(report.server_id);
  if (report.placement) {
    const Layout& layout = report.placement->layout;
    v1::Placement& placement = *message.mutable_placement();
    placement.set_shard(report.placement->shard);
    placement.set_shards(layout.shards);
    placement.set_strategy(EncodeEnum<v1::Strategy>(layout.strategy));
    placement.set_mirror_below(layout.mirror_below);
  }
  message.set_repository_id(report.repository_id);
  message.set_ready(report.ready);
  message.set_draining(report.draining);
  for (const ModelStatus& status : report.models) {
    EncodeTo(status, *message.add_models());
  }
  for (const auto& model : report.versions) {
    EncodeTo(*model, *message.add_versions());
  }
  return message;
}

absl::StatusOr<Report> Decode(const v1::Report& message) {
  Report report{.server_id = message.server_id(),
                .repository_id = message.repository_id(),
                .ready = message.ready(),
                .draining = message.draining()};
  if (message.has_placement()) {
    const v1::Placement& placement = message.placement();
    ASSIGN_OR_RETURN(Layout layout,
                     DecodeLayout(placement.shards(), placement.strategy()));
    if (placement.shard() < 0 || placement.shard() >= layout.shards) {
      return FailedPrecondition("there is no shard {}/{}", placement.shard(),
                                layout.shards);
    }
    layout.mirror_below = placement.mirror_below();
    report.placement = {layout, placement.shard()};
  }
  for (const v1::ModelStatus& status : message.models()) {
    report.models.push_back(DecodeStatus(status));
  }
  for (const v1::ModelInfo& version : message.versions()) {
    ASSIGN_OR_RETURN(ModelInfo model, DecodeModel(version));
    report.versions.push_back(std::make_shared<ModelInfo>(std::move(model)));
  }
  return report;
}

}  // namespace rowcall::codec

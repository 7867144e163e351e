#include "core/repository/manifest.h"

#include <array>
#include <tuple>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/partition/partition.h"
#include "core/repository/checksum.h"
#include "core/repository/validate.h"
#include "google/protobuf/util/json_util.h"
#include "rowcall/v1/manifest.pb.h"

namespace rowcall {
namespace {

constexpr uint32_t kFormatVersion = 1;

// In the order of their enums.
constexpr std::array<std::string_view, 4> kKinds = {"full", "delta", "rollback",
                                                    "compaction"};
constexpr std::array<std::string_view, 3> kKeyTypes = {"dense", "integer",
                                                       "string"};

template <typename T>
absl::StatusOr<T> Known(std::optional<T> value, std::string_view field,
                        std::string_view text) {
  if (value) return *value;
  return DataLoss("{} is not a known {}", Quote(text), field);
}

absl::Status FromJson(std::string_view text, google::protobuf::Message& out) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const auto status = google::protobuf::util::JsonStringToMessage(
      {text.data(), text.size()}, &out, options);
  if (status.ok()) return absl::OkStatus();
  return DataLoss("its JSON is malformed: {}", Quote(status.ToString()));
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  // Only a message with an Any or a well-known type can fail to print.
  std::ignore =
      google::protobuf::util::MessageToJsonString(message, &text, options);
  return text;
}

absl::Status CheckFormat(uint32_t format) {
  if (format == kFormatVersion) return absl::OkStatus();
  if (format == 0) return DataLoss("it has no format_version");
  return FailedPrecondition(
      "it is in format {} and this release reads format {}; upgrade Rowcall",
      format, kFormatVersion);
}

absl::Status CheckSeal(std::string_view text) {
  if (IsSealed(text)) return absl::OkStatus();
  return DataLoss("it fails its checksum, so it is damaged or half copied");
}

// `folder` holds the file that the message came from.
template <typename Message>
FileName FileNameOf(const Message& message, uint64_t folder) {
  return {message.version() == 0 ? folder : message.version(), message.name()};
}

LayerLink FromProto(const v1::LayerLink& link, uint64_t folder) {
  return {FileNameOf(link, folder), link.checksum(), link.content_id(),
          link.rows()};
}

void ToProto(const LayerLink& link, v1::LayerLink& out) {
  out.set_version(link.file.version);
  out.set_name(link.file.name);
  out.set_checksum(link.checksum);
  out.set_content_id(link.content_id);
  out.set_rows(link.rows);
}

Part FromProto(const v1::LayerPart& part, uint64_t folder) {
  const auto extent = [&](const char* name) -> std::optional<ByteRange> {
    const auto found = part.tensors().find(name);
    if (found == part.tensors().end()) return std::nullopt;
    return ByteRange{found->second.offset(), found->second.size()};
  };
  return {.file = FileNameOf(part, folder),
          .size = part.size(),
          .rows = part.rows(),
          .values = extent("rows"),
          .keys = extent(extent("key_text") ? "key_ends" : "keys"),
          .key_text = extent("key_text"),
          .key_hashes = extent("key_hashes"),
          .block_size = part.block_size(),
          .checksums = part.checksums()};
}

void ToProto(const Part& part, v1::LayerPart& out) {
  const auto add = [&](const char* name,
                       const std::optional<ByteRange>& extent) {
    if (!extent) return;
    v1::Extent& added = (*out.mutable_tensors())[name];
    added.set_offset(extent->offset);
    added.set_size(extent->size);
  };
  out.set_version(part.file.version);
  out.set_name(part.file.name);
  out.set_size(part.size);
  out.set_rows(part.rows);
  add("rows", part.values);
  add(part.key_text ? "key_ends" : "keys", part.keys);
  add("key_text", part.key_text);
  add("key_hashes", part.key_hashes);
  out.set_block_size(part.block_size);
  out.set_checksums(part.checksums);
}

absl::StatusOr<StoredTable> FromProto(const v1::ManifestTable& table,
                                      uint64_t folder) {
  TableInfo info = {
      .name = table.name(),
      .rows = table.layer().rows(),
      .base_rows = table.base_rows(),
      .row_shape = {table.row_shape().begin(), table.row_shape().end()}};
  ASSIGN_OR_RETURN(info.dtype,
                   Known(ParseDType(table.dtype()), "dtype", table.dtype()));
  ASSIGN_OR_RETURN(info.key_type,
                   Known(ParseEnum<KeyType>(kKeyTypes, table.key_type()),
                         "key_type", table.key_type()));
  if (!table.quantization().empty()) {
    ASSIGN_OR_RETURN(info.quantization,
                     Known(ParseQuantization(table.quantization()),
                           "quantization", table.quantization()));
  }
  StoredTable stored = {std::move(info), FromProto(table.layer(), folder)};
  if (table.has_scale()) {
    const v1::Scale& scale = table.scale();
    stored.scale = {scale.least_median(), scale.most_median(), scale.largest(),
                    scale.zero_share()};
  }
  return stored;
}

void ToProto(const StoredTable& table, v1::ManifestTable& out) {
  const TableInfo& info = table.info;
  out.set_name(info.name);
  out.set_dtype(std::string(Name(info.dtype)));
  if (info.quantization != Quantization::kNone) {
    out.set_quantization(std::string(Name(info.quantization)));
  }
  out.set_key_type(std::string(kKeyTypes[static_cast<int>(info.key_type)]));
  out.mutable_row_shape()->Add(info.row_shape.begin(), info.row_shape.end());
  out.set_base_rows(info.base_rows);
  ToProto(table.layer, *out.mutable_layer());
  if (!table.scale) return;
  v1::Scale& scale = *out.mutable_scale();
  scale.set_least_median(table.scale->least_median);
  scale.set_most_median(table.scale->most_median);
  scale.set_largest(table.scale->largest);
  scale.set_zero_share(table.scale->zero_share);
}

}  // namespace

std::string_view Name(VersionKind kind) {
  return kKinds[static_cast<int>(kind)];
}

std::vector<const Part*> Layer::AllParts() const {
  std::vector<const Part*> all;
  all.reserve(parts.size() + 1);
  for (const Part& part : parts) all.push_back(&part);
  if (deleted) all.push_back(&*deleted);
  return all;
}

ModelInfo Manifest::Describe(const std::string& model) const {
  ModelInfo info = {.name = model,
                    .version = version,
                    .content_id = content_id,
                    .created_unix = created_unix,
                    .metadata = metadata};
  for (const auto& [name, table] : tables) info.tables.push_back(table.info);
  return info;
}

absl::StatusOr<std::string> ParseRepositoryId(std::string_view text) {
  v1::RepositoryFile proto;
  RETURN_IF_ERROR(FromJson(text, proto));
  RETURN_IF_ERROR(CheckFormat(proto.format_version()));
  RETURN_IF_ERROR(CheckRepositoryId(proto.id()));
  return proto.id();
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text,
                                       uint64_t version) {
  RETURN_IF_ERROR(CheckSeal(text));
  v1::Manifest proto;
  if (absl::Status status = FromJson(text, proto); !status.ok()) {
    // A later format may have given a field another type.
    v1::RepositoryFile header;
    if (FromJson(text, header).ok()) {
      RETURN_IF_ERROR(CheckFormat(header.format_version()));
    }
    return status;
  }
  RETURN_IF_ERROR(CheckFormat(proto.format_version()));
  if (proto.version() != version) {
    return DataLoss(
        "it belongs to version {}; use `rowcall rollback` rather than copying "
        "or renaming a version's folder",
        proto.version());
  }
  Manifest manifest = {.version = version,
                       .same_as = proto.same_as(),
                       .created_unix = proto.created_unix(),
                       .content_id = proto.content_id()};
  for (const auto& entry : proto.metadata()) {
    manifest.metadata[entry.first] = entry.second;
  }
  ASSIGN_OR_RETURN(manifest.kind,
                   Known(ParseEnum<VersionKind>(kKinds, proto.kind()), "kind",
                         proto.kind()));
  for (const v1::ManifestTable& table : proto.tables()) {
    ASSIGN_OR_RETURN(StoredTable stored, FromProto(table, version));
    if (!manifest.tables.emplace(table.name(), std::move(stored)).second) {
      return DataLoss("it has table {} twice", Quote(table.name()));
    }
  }
  if (const absl::Status status = CheckManifest(manifest); !status.ok()) {
    return DataLoss("{}", Message(status));
  }
  return manifest;
}

absl::StatusOr<Layer> ParseLayer(std::string_view text, const TableInfo& table,
                                 const LayerLink& link) {
  RETURN_IF_ERROR(CheckSeal(text));
  if (SealOf(text) != link.checksum) {
    return DataLoss("it is not the file that was published under that name");
  }
  v1::Layer proto;
  RETURN_IF_ERROR(FromJson(text, proto));
  const uint64_t folder = link.file.version;
  Layer layer;
  if (proto.has_parent()) layer.parent = FromProto(proto.parent(), folder);
  if (proto.has_replaces()) {
    layer.replaces = FromProto(proto.replaces(), folder);
  }
  if (!proto.strategy().empty()) {
    ASSIGN_OR_RETURN(layer.strategy, Known(ParseStrategy(proto.strategy()),
                                           "strategy", proto.strategy()));
  }
  for (const v1::LayerPart& part : proto.parts()) {
    layer.parts.push_back(FromProto(part, folder));
  }
  if (proto.has_deleted()) layer.deleted = FromProto(proto.deleted(), folder);
  RETURN_IF_ERROR(CheckLayer(layer, table, link));
  return layer;
}

std::string SerializeRepositoryId(const std::string& id) {
  v1::RepositoryFile proto;
  proto.set_format_version(kFormatVersion);
  proto.set_id(id);
  return ToJson(proto);
}

std::string Serialize(const Manifest& manifest) {
  v1::Manifest proto;
  proto.set_format_version(kFormatVersion);
  proto.set_version(manifest.version);
  proto.set_kind(std::string(Name(manifest.kind)));
  proto.set_same_as(manifest.same_as);
  proto.set_created_unix(manifest.created_unix);
  for (const auto& [key, value] : manifest.metadata) {
    (*proto.mutable_metadata())[key] = value;
  }
  proto.set_content_id(manifest.content_id);
  for (const auto& [name, table] : manifest.tables) {
    ToProto(table, *proto.add_tables());
  }
  return Seal(ToJson(proto));
}

std::string Serialize(const Layer& layer) {
  v1::Layer proto;
  if (layer.parent) ToProto(*layer.parent, *proto.mutable_parent());
  if (layer.replaces) ToProto(*layer.replaces, *proto.mutable_replaces());
  if (layer.strategy) proto.set_strategy(std::string(Name(*layer.strategy)));
  for (const Part& part : layer.parts) ToProto(part, *proto.add_parts());
  if (layer.deleted) ToProto(*layer.deleted, *proto.mutable_deleted());
  return Seal(ToJson(proto));
}

}  // namespace rowcall

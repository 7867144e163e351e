#include "core/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/json_limits.h"
#include "core/tensor/shape.h"
#include "nlohmann/json.hpp"

namespace rowcall {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr const char* kMetadata = "__metadata__";

// In the order of DType.
constexpr std::array<std::string_view, 10> kTypeNames = {
    "F16", "BF16", "F32", "F64", "I8", "U8", "I16", "I32", "I64", "BOOL"};

// Malformed JSON gives a value that is no object.
absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (const absl::Status status = CheckJsonLimits(text); !status.ok()) {
    return InvalidArgument("{}; save the table in a file of its own",
                           Message(status));
  }
  return Json::parse(text.data(), text.data() + text.size(), nullptr,
                     /*allow_exceptions=*/false);
}

std::optional<Dims> ParseSizes(const Json& object, const char* field) {
  const auto list = object.find(field);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  Dims sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() ||
        size.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      return std::nullopt;
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<SafetensorsEntry> ParseEntry(const Json& json,
                                            int64_t data_start,
                                            int64_t file_size) {
  const auto type = json.find("dtype");
  const std::optional<Dims> shape = ParseSizes(json, "shape");
  const std::optional<Dims> range = ParseSizes(json, "data_offsets");
  if (type == json.end() || !type->is_string() || !shape || !range ||
      range->size() != 2 || range->front() > range->back()) {
    return InvalidArgument("its dtype, shape or data_offsets is malformed");
  }
  if (const int64_t data = file_size - data_start; range->back() > data) {
    return DataLoss("the file is truncated: it ends {} bytes too early",
                    range->back() - data);
  }
  SafetensorsEntry entry = {.type = type->get<std::string>(),
                            .shape = *shape,
                            .offset = data_start + range->front(),
                            .bytes = range->back() - range->front()};
  const auto known = std::ranges::find(kTypeNames, entry.type);
  if (known == kTypeNames.end()) return entry;

  entry.dtype = static_cast<DType>(known - kTypeNames.begin());
  ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(SizeOf(*entry.dtype), *shape));
  if (bytes != entry.bytes) {
    return InvalidArgument("{} {} takes {} bytes, but its offsets span {}",
                           entry.type, FormatShape(*shape), bytes, entry.bytes);
  }
  return entry;
}

absl::StatusOr<std::map<std::string, std::string>> ParseStrings(
    const Json& object, std::string_view name) {
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!object.is_object() ||
      !std::all_of(object.begin(), object.end(), is_string)) {
    return InvalidArgument("its {} is not a map of strings", name);
  }
  return object.get<std::map<std::string, std::string>>();
}

}  // namespace

absl::StatusOr<int64_t> SafetensorsHeaderSize(
    std::span<const std::byte> start) {
  if (start.size() < kLengthBytes) {
    return DataLoss("the file is truncated: it has only {} bytes",
                    start.size());
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kLongestHeader) {
    return InvalidArgument(
        "it is not a safetensors file: its header would take {} bytes", length);
  }
  return kLengthBytes + static_cast<int64_t>(length);
}

absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(
    std::span<const std::byte> start, int64_t file_size) {
  ASSIGN_OR_RETURN(const int64_t data_start, SafetensorsHeaderSize(start));
  if (data_start > std::min<int64_t>(std::ssize(start), file_size)) {
    return DataLoss("the file is truncated within its {}-byte header",
                    data_start);
  }
  const auto* text = reinterpret_cast<const char*>(start.data());
  ASSIGN_OR_RETURN(const Json json,
                   ParseJson({text + kLengthBytes, text + data_start}));
  if (!json.is_object()) {
    return InvalidArgument("its safetensors header is not a JSON object");
  }
  SafetensorsHeader header;
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
    if (name == kMetadata) {
      if (value.is_null()) continue;
      ASSIGN_OR_RETURN(header.metadata, ParseStrings(value, kMetadata));
      continue;
    }
    absl::StatusOr<SafetensorsEntry> entry =
        ParseEntry(value, data_start, file_size);
    if (!entry.ok()) return Annotate(entry.status(), "tensor " + Quote(name));
    header.tensors[name] = *std::move(entry);
  }
  return header;
}

absl::StatusOr<Tensor> ViewSafetensor(const Tensor& file,
                                      const SafetensorsEntry& entry) {
  if (!entry.dtype) {
    return InvalidArgument(
        "its type {} is not supported; save it as F32 or F16",
        Quote(entry.type));
  }
  return file.AsStrided(*entry.dtype, entry.shape,
                        RowMajorStrides(SizeOf(*entry.dtype), entry.shape),
                        file.offset() + entry.offset);
}

absl::StatusOr<std::map<std::string, std::string>> ParseSafetensorsIndex(
    std::string_view json) {
  ASSIGN_OR_RETURN(const Json index, ParseJson(json));
  const auto files = index.find("weight_map");
  if (files == index.end()) {
    return InvalidArgument(
        "it is not valid JSON with a \"weight_map\", as a safetensors index "
        "is; no other JSON is read as a table");
  }
  return ParseStrings(*files, "weight_map");
}

SafetensorsWriter::SafetensorsWriter(ByteSink sink, int64_t remaining)
    : sink_(std::move(sink)), remaining_(remaining) {}

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Start(
    const std::vector<Declaration>& tensors,
    const std::map<std::string, std::string>& metadata, ByteSink sink) {
  Json json = Json::object();
  if (!metadata.empty()) json[kMetadata] = metadata;
  int64_t end = 0;
  for (const auto& [name, dtype, shape] : tensors) {
    if (name == kMetadata || json.contains(name)) {
      return InvalidArgument("the tensor name {} is taken", Quote(name));
    }
    ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(SizeOf(dtype), shape));
    const int64_t begin = end;
    if (__builtin_add_overflow(begin, bytes, &end)) {
      return InvalidArgument("the tensors are too large for one file");
    }
    Json& entry = json[name];
    entry["dtype"] = kTypeNames[static_cast<size_t>(dtype)];
    entry["shape"] = std::vector<int64_t>(shape.begin(), shape.end());
    entry["data_offsets"] = std::vector<int64_t>{begin, end};
  }

  std::string header(kLengthBytes, '\0');
  try {
    header += json.dump();
  } catch (const Json::type_error&) {
    return InvalidArgument("tensor names and metadata must be valid UTF-8");
  }
  header.append(-header.size() % 64, ' ');
  const uint64_t length = header.size() - kLengthBytes;
  std::memcpy(header.data(), &length, kLengthBytes);
  RETURN_IF_ERROR(sink(std::as_bytes(std::span(header))));
  return SafetensorsWriter(std::move(sink), end);
}

absl::Status SafetensorsWriter::Write(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > remaining_) {
    return Internal("{} bytes were written where the tensors had room for {}",
                    bytes.size(), remaining_);
  }
  remaining_ -= std::ssize(bytes);
  return sink_(bytes);
}

absl::Status SafetensorsWriter::Finish() const {
  if (remaining_ == 0) return absl::OkStatus();
  return Internal("the tensors' last {} bytes were never written", remaining_);
}

}  // namespace rowcall

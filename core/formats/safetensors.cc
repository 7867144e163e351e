#include "core/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/json_limits.h"
#include "core/formats/listing.h"
#include "core/tensor/shape.h"
#include "nlohmann/json.hpp"

namespace rowcall {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr const char* kMetadata = "__metadata__";

// In the metadata, each is followed by the name of the tensor that it
// describes.
constexpr std::string_view kQuantization = "quantization:";
constexpr std::string_view kKeys = "keys:";
constexpr std::string_view kKeyText = "key_text:";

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

// A tensor in the header. One that Rowcall cannot read is an error only if it
// is the one that is asked for.
struct Entry {
  Dims shape;
  absl::StatusOr<Array> array;
};

absl::StatusOr<Entry> ParseEntry(const Json& json, const Tensor& file,
                                 int64_t data_start) {
  const auto field = json.find("dtype");
  const std::optional<Dims> shape = ParseSizes(json, "shape");
  const std::optional<Dims> range = ParseSizes(json, "data_offsets");
  if (field == json.end() || !field->is_string() || !shape || !range ||
      range->size() != 2 || range->front() > range->back()) {
    return InvalidArgument("its dtype, shape or data_offsets is malformed");
  }
  if (const int64_t data = file.size() - data_start; range->back() > data) {
    return DataLoss("the file is truncated: it ends {} bytes too early",
                    range->back() - data);
  }
  const auto type = field->get<std::string>();
  const bool wide_unsigned = type == "U16" || type == "U32" || type == "U64";
  const auto known = std::ranges::find(
      kTypeNames, wide_unsigned ? "I" + type.substr(1) : type);
  if (known == kTypeNames.end()) {
    return Entry{
        *shape,
        InvalidArgument("its type {} is not supported; save it as F32 or F16",
                        Quote(type))};
  }
  const auto dtype = static_cast<DType>(known - kTypeNames.begin());
  ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(SizeOf(dtype), *shape));
  if (const int64_t span = range->back() - range->front(); bytes != span) {
    return InvalidArgument("{} {} takes {} bytes, but its offsets span {}",
                           type, FormatShape(*shape), bytes, span);
  }
  const absl::StatusOr<Tensor> values =
      file.AsStrided(dtype, *shape, RowMajorStrides(SizeOf(dtype), *shape),
                     file.offset() + data_start + range->front());
  if (!values.ok()) return Entry{*shape, values.status()};
  return Entry{*shape, Array{*values, wide_unsigned ? Array::Kind::kUnsigned
                                                    : Array::Kind::kPlain}};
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

// What a file's header lists.
struct Contents {
  const std::string* FindMetadata(std::string_view prefix,
                                  const std::string& tensor) const {
    const auto found = metadata.find(std::string(prefix) + tensor);
    return found == metadata.end() ? nullptr : &found->second;
  }

  absl::StatusOr<Array> View(const std::string& name) const {
    if (tensors.contains(name)) return tensors.at(name).array;
    return InvalidArgument("its metadata names the tensor {}, which is missing",
                           Quote(name));
  }

  std::map<std::string, Entry> tensors;
  std::map<std::string, std::string> metadata;
};

absl::StatusOr<Contents> ParseContents(const Tensor& file) {
  if (file.size() < kLengthBytes) {
    return DataLoss("the file is truncated: it has only {} bytes", file.size());
  }
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > kLongestHeader) {
    return InvalidArgument(
        "it is not a safetensors file: its header would take {} bytes", length);
  }
  const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
  if (data_start > file.size()) {
    return DataLoss("the file is truncated within its {}-byte header",
                    data_start);
  }
  ASSIGN_OR_RETURN(const Json json,
                   ParseJson(AsText(file).substr(kLengthBytes, length)));
  if (!json.is_object()) {
    return InvalidArgument("its safetensors header is not a JSON object");
  }
  Contents contents;
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
    if (name != kMetadata) {
      ASSIGN_OR_RETURN(contents.tensors[name],
                       Annotated(ParseEntry(value, file, data_start),
                                 "tensor " + Quote(name)));
    } else if (!value.is_null()) {
      ASSIGN_OR_RETURN(contents.metadata, ParseStrings(value, kMetadata));
    }
  }
  return contents;
}

absl::StatusOr<Array> ReadWithMetadata(const Contents& file,
                                       const std::string& name) {
  ASSIGN_OR_RETURN(Array array, file.View(name));
  if (const std::string* packing = file.FindMetadata(kQuantization, name)) {
    const std::optional<Quantization> known = ParseQuantization(*packing);
    if (!known) {
      return InvalidArgument("its quantization is {}, not q8 or q4",
                             Quote(*packing));
    }
    array.quantization = *known;
  }
  const std::string* keys = file.FindMetadata(kKeys, name);
  if (keys == nullptr) return array;
  ASSIGN_OR_RETURN(const Array numbers, file.View(*keys));
  ASSIGN_OR_RETURN(array.keys, KeysFromArray(numbers, std::nullopt));
  array.keys_from = "tensor " + Quote(*keys);
  if (const std::string* text = file.FindMetadata(kKeyText, name)) {
    ASSIGN_OR_RETURN(const Array bytes, file.View(*text));
    if (array.keys.type != KeyType::kInteger || bytes.values.rank() != 1 ||
        bytes.values.dtype() != DType::kUInt8) {
      return InvalidArgument("its key text {} is not a list of U8",
                             Quote(*text));
    }
    array.keys.type = KeyType::kString;
    array.keys.text = bytes.values;
    array.keys_from = "tensor " + Quote(*text);
  }
  return array;
}

}  // namespace

bool StartsAsSafetensors(std::string_view bytes) {
  using std::string_view_literals::operator""sv;
  return bytes.size() > kLengthBytes && bytes.substr(4, 5) == "\0\0\0\0{"sv;
}

absl::StatusOr<Array> ReadSafetensors(const Tensor& file,
                                      const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Contents contents, ParseContents(file));
  Listing tables;
  for (const auto& [name, entry] : contents.tensors) {
    const DType dtype =
        entry.array.ok() ? entry.array->values.dtype() : DType::kBool;
    tables[name] = {entry.shape, !IsFloating(dtype) && dtype != DType::kBool};
  }
  for (const auto& [field, tensor] : contents.metadata) {
    const bool keys = field.starts_with(kKeys) || field.starts_with(kKeyText);
    if (keys && tensor != options.tensor) tables.erase(tensor);
  }
  ASSIGN_OR_RETURN(const std::string name, ChooseTensor(tables, options));
  const std::string source = "tensor " + Quote(name);
  ASSIGN_OR_RETURN(Array array,
                   Annotated(ReadWithMetadata(contents, name), source));
  array.values_from = source;
  tables.erase(name);
  WarnOfUnreadKeys(tables, array, options);
  return array;
}

absl::StatusOr<Array> ReadShardedSafetensors(const Tensor& index,
                                             const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(AsText(index)));
  const auto weight_map = json.find("weight_map");
  if (weight_map == json.end()) {
    return InvalidArgument(
        "it is not valid JSON with a \"weight_map\", as a safetensors index "
        "is");
  }
  ASSIGN_OR_RETURN(const auto files, ParseStrings(*weight_map, "weight_map"));
  Listing names;
  for (const auto& [name, file] : files) names[name] = {};
  ReadOptions shard = options;
  ASSIGN_OR_RETURN(shard.tensor, ChooseTensor(names, options));

  // An index comes with a download, and must not reach other files by name.
  const std::filesystem::path name = files.at(shard.tensor);
  for (const std::filesystem::path& step : name) {
    if (step != ".." && step != "/") continue;
    return InvalidArgument("it names {}, which is outside its own folder",
                           Quote(name.string()));
  }
  shard.path = std::filesystem::path(options.path).parent_path() / name;
  if (name.extension() == ".bin")
    return NeedsConversion("an index of PyTorch files", shard.path);
  ASSIGN_OR_RETURN(Array array, ReadFile(ReadSafetensors, shard));
  // The other files are not opened, so only their tensors' names can tell.
  std::erase_if(names, [&](const auto& tensor) {
    return files.at(tensor.first) == name.native();
  });
  WarnOfUnreadKeys(names, array, options);
  return array;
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

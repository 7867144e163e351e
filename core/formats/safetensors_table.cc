#include "core/formats/safetensors_table.h"

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/keys.h"
#include "core/formats/safetensors.h"
#include "core/tensor/mapped_file.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

// Each is followed by the name of the tensor that it describes.
constexpr std::string_view kQuantization = "quantization:";
constexpr std::string_view kKeys = "keys:";
constexpr std::string_view kKeyText = "key_text:";

const std::string* FindMetadata(const SafetensorsHeader& header,
                                std::string_view prefix,
                                const std::string& tensor) {
  const auto found = header.metadata.find(std::string(prefix) + tensor);
  return found == header.metadata.end() ? nullptr : &found->second;
}

absl::StatusOr<Array> View(const Tensor& file, const SafetensorsHeader& header,
                           const std::string& name) {
  const auto found = header.tensors.find(name);
  if (found == header.tensors.end()) {
    return InvalidArgument("its metadata names the tensor {}, which is missing",
                           Quote(name));
  }
  SafetensorsEntry entry = found->second;
  Array array;
  for (const DType dtype : {DType::kInt16, DType::kInt32, DType::kInt64}) {
    if (entry.type != fmt::format("U{}", 8 * SizeOf(dtype))) continue;
    ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(SizeOf(dtype), entry.shape));
    if (bytes != entry.bytes) {
      return InvalidArgument("its shape and its offsets disagree");
    }
    entry.dtype = dtype;
    array.kind = Array::Kind::kUnsigned;
  }
  ASSIGN_OR_RETURN(array.values, ViewSafetensor(file, entry));
  return array;
}

absl::StatusOr<Array> ReadWithMetadata(const Tensor& file,
                                       const SafetensorsHeader& header,
                                       const std::string& name) {
  ASSIGN_OR_RETURN(Array array, View(file, header, name));
  if (const std::string* packing = FindMetadata(header, kQuantization, name)) {
    const std::optional<Quantization> known = ParseQuantization(*packing);
    if (!known) {
      return InvalidArgument("its quantization is {}, not q8 or q4",
                             Quote(*packing));
    }
    array.quantization = *known;
  }
  const std::string* keys = FindMetadata(header, kKeys, name);
  if (keys == nullptr) return array;
  ASSIGN_OR_RETURN(const Array numbers, View(file, header, *keys));
  ASSIGN_OR_RETURN(array.keys, KeysFromArray(numbers, std::nullopt));
  if (const std::string* text = FindMetadata(header, kKeyText, name)) {
    ASSIGN_OR_RETURN(const Array bytes, View(file, header, *text));
    if (array.keys.type != KeyType::kInteger || bytes.values.rank() != 1 ||
        bytes.values.dtype() != DType::kUInt8) {
      return InvalidArgument("its key text {} is not a list of U8",
                             Quote(*text));
    }
    array.keys.type = KeyType::kString;
    array.keys.text = bytes.values;
  }
  return array;
}

}  // namespace

absl::StatusOr<Array> ReadSafetensors(const Tensor& file,
                                      const ReadOptions& options) {
  ASSIGN_OR_RETURN(const SafetensorsHeader header,
                   ParseSafetensorsHeader(file.bytes(), file.size()));
  std::map<std::string, std::string> tables;
  for (const auto& [name, entry] : header.tensors) {
    tables[name] = FormatShape(entry.shape);
  }
  for (const auto& [field, tensor] : header.metadata) {
    const bool keys = field.starts_with(kKeys) || field.starts_with(kKeyText);
    if (keys && tensor != options.tensor) tables.erase(tensor);
  }
  ASSIGN_OR_RETURN(const std::string name, ChooseTensor(tables, options));
  absl::StatusOr<Array> array = ReadWithMetadata(file, header, name);
  if (!array.ok()) return Annotate(array.status(), "tensor " + Quote(name));
  return array;
}

absl::StatusOr<Array> ReadShardedSafetensors(const Tensor& index,
                                             const ReadOptions& options) {
  ASSIGN_OR_RETURN(const auto files, ParseSafetensorsIndex(AsText(index)));
  std::map<std::string, std::string> names;
  for (const auto& [name, file] : files) names[name] = "";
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
    return NeedsConversion("an index of PyTorch files", shard);
  ASSIGN_OR_RETURN(const Tensor file, Tensor::MapFile(shard.path));
  absl::StatusOr<Array> array = ReadSafetensors(file, shard);
  RETURN_IF_ERROR(CheckUnchanged(file));
  if (!array.ok()) return Annotate(array.status(), Quote(shard.path));
  return array;
}

}  // namespace rowcall

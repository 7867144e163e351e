#include "core/repository/export.h"

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/npy.h"
#include "core/formats/output_file.h"
#include "core/formats/reader.h"
#include "core/formats/safetensors.h"
#include "core/formats/spill.h"
#include "core/repository/fold.h"
#include "core/storage/table_info.h"
#include "core/tensor/copy.h"

namespace rowcall {
namespace {

// A piece at a time, so that it does not fill the resident set.
absl::Status CopyList(const Tensor& list, const ByteSink& sink) {
  constexpr size_t kPiece = size_t{16} << 20;
  for (std::span<const std::byte> rest = list.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min(rest.size(), kPiece));
    RETURN_IF_ERROR(sink(piece));
    Evict(list);
    rest = rest.subspan(piece.size());
  }
  return absl::OkStatus();
}

Dims StoredShape(const TableInfo& table) {
  Dims shape = table.quantization == Quantization::kNone
                   ? table.row_shape
                   : Dims{static_cast<int64_t>(FormatOf(table).bytes())};
  shape.insert(shape.begin(), table.rows);
  return shape;
}

absl::Status ExportNpy(const RowSource& source, const ByteSink& sink) {
  ASSIGN_OR_RETURN(
      const std::string header,
      MakeNpyHeader(source.table.dtype, StoredShape(source.table)));
  RETURN_IF_ERROR(sink(std::as_bytes(std::span(header))));
  return ReadAll(source, sink);
}

absl::Status ExportSafetensors(const RowSource& source, const Keys& keys,
                               const ByteSink& sink) {
  const TableInfo& table = source.table;
  const std::string name = table.name == "__metadata__" ? "rows" : table.name;
  const bool packed = table.quantization != Quantization::kNone;
  std::vector<SafetensorsWriter::Declaration> tensors;
  std::map<std::string, std::string> metadata;
  // No table's name has a slash, so the other names are free.
  const auto declare = [&](const std::string& role, const Tensor& list) {
    metadata[role + ":" + name] = name + "/" + role;
    tensors.push_back({name + "/" + role, list.dtype(), list.shape()});
  };
  if (keys.type != KeyType::kDense) declare("keys", keys.numbers);
  tensors.push_back(
      {name, packed ? DType::kUInt8 : table.dtype, StoredShape(table)});
  if (keys.type == KeyType::kString) declare("key_text", keys.text);
  if (packed) metadata["quantization:" + name] = Name(table.quantization);

  ASSIGN_OR_RETURN(SafetensorsWriter writer,
                   SafetensorsWriter::Start(tensors, metadata, sink));
  const ByteSink write = [&](auto bytes) { return writer.Write(bytes); };
  if (keys.type != KeyType::kDense)
    RETURN_IF_ERROR(CopyList(keys.numbers, write));
  RETURN_IF_ERROR(ReadAll(source, write));
  if (keys.type == KeyType::kString)
    RETURN_IF_ERROR(CopyList(keys.text, write));
  return writer.Finish();
}

absl::Status SpellAsLines(const Keys& keys, Spill& out) {
  for (int64_t i = 0; i < keys.size(); ++i) {
    RETURN_IF_ERROR(keys.type == KeyType::kString
                        ? out.Append(keys.StringAt(i))
                        : out.Append(std::to_string(keys.IntegerAt(i))));
    RETURN_IF_ERROR(out.Append("\n"));
  }
  return absl::OkStatus();
}

absl::Status SpellAsNpy(const Keys& keys, Spill& out) {
  if (keys.type == KeyType::kInteger) {
    ASSIGN_OR_RETURN(const std::string header,
                     MakeNpyHeader(DType::kInt64, {keys.size()}));
    RETURN_IF_ERROR(out.Append(header));
    return CopyList(keys.numbers,
                    [&](auto bytes) { return out.AppendValues(bytes); });
  }
  size_t width = 1;
  for (int64_t i = 0; i < keys.size(); ++i) {
    width = std::max(width, keys.StringAt(i).size());
  }
  RETURN_IF_ERROR(out.Append(MakeNpyHeaderOfStrings(keys.size(), width)));
  std::string padded;
  for (int64_t i = 0; i < keys.size(); ++i) {
    padded.assign(keys.StringAt(i)).resize(width);
    RETURN_IF_ERROR(out.Append(padded));
  }
  return absl::OkStatus();
}

// The bytes of a file of keys. Neither format can hold every key: text takes
// "7" for an integer and a tab for a column, and NumPy drops zeros at the end.
// So the reader is the judge.
absl::StatusOr<Tensor> SpellKeys(const Keys& keys, const std::string& path) {
  const bool npy = path.ends_with(".npy");
  Spill out;
  RETURN_IF_ERROR(npy ? SpellAsNpy(keys, out) : SpellAsLines(keys, out));
  ASSIGN_OR_RETURN(Tensor file, out.Finish(DType::kUInt8, {out.size()}));
  if (keys.type == KeyType::kInteger) return file;

  const absl::StatusOr<KeyFile> read =
      ReadKeyFile(file, {.path = path}, keys.size());
  const auto refuse = [&](std::string_view cause) {
    return InvalidArgument(
        "{} would not give the same keys back, since {}; {}", Quote(path),
        cause,
        npy ? "keep them in a .safetensors file with the rows"
            : "write them as .npy");
  };
  if (!read.ok()) return refuse(Message(read.status()));
  if (keys.size() == 0 && read->keys.type != keys.type) {
    return refuse("an empty list does not say that they are strings");
  }
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (IdAt(read->keys, i) == IdAt(keys, i)) continue;
    return refuse(fmt::format("{} would become {}", ShowId(IdAt(keys, i)),
                              ShowId(IdAt(read->keys, i))));
  }
  return file;
}

}  // namespace

absl::Status Export(const ModelFolder& folder, const StoredTable& table,
                    const ExportFiles& files, const Progress& progress) {
  const bool npy = files.rows.ends_with(".npy");
  const bool apart = !files.keys.empty();
  ROWCALL_ASSERT(table.info.key_type == KeyType::kDense ? !apart
                                                        : apart || !npy);
  if (npy && table.info.quantization != Quantization::kNone) {
    return InvalidArgument(
        "a .npy file cannot say that its rows are {}; use .safetensors",
        Name(table.info.quantization));
  }
  ASSIGN_OR_RETURN(const Chain chain,
                   folder.ReadChain(table.info, table.layer));
  ASSIGN_OR_RETURN(const RowSource source, Fold(folder, table.info, chain));
  Tensor keys;
  if (apart) {
    ASSIGN_OR_RETURN(keys, SpellKeys(source.keys, files.keys));
  }
  const auto write_rows = [&](const ByteSink& file) {
    const size_t row_bytes = std::max<size_t>(FormatOf(table.info).bytes(), 1);
    size_t written = 0;
    const ByteSink sink = [&](std::span<const std::byte> bytes) {
      written += bytes.size();
      const auto done = std::min<int64_t>(written / row_bytes, table.info.rows);
      RETURN_IF_ERROR(progress(table.info.name, done, table.info.rows));
      return file(bytes);
    };
    return npy ? ExportNpy(source, sink)
               : ExportSafetensors(source, apart ? Keys() : source.keys, sink);
  };
  if (!apart) return WriteFileAtomically(files.rows, write_rows);
  return WriteFilesAtomically(
      {{{files.rows, write_rows},
        {files.keys, std::bind_front(CopyList, std::cref(keys))}}});
}

}  // namespace rowcall

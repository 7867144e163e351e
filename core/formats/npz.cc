#include "core/formats/npz.h"

#include <zip.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/npy.h"
#include "core/formats/spill.h"
#include "core/tensor/copy.h"

namespace rowcall {
namespace {

constexpr std::string_view kSuffix = ".npy";

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

absl::StatusOr<Archive> Open(const Tensor& file) {
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup cleanup = [&error] { zip_error_fini(&error); };
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(),
                                                  /*freep=*/0, &error);
  if (source != nullptr) {
    if (zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, &error)) {
      return Archive(archive, zip_discard);
    }
    zip_source_free(source);
  }
  return DataLoss("the zip archive is truncated or damaged: {}",
                  zip_error_strerror(&error));
}

// The names of the arrays. Other programs also save zip archives.
absl::StatusOr<std::map<std::string, std::string>> ListArrays(
    zip_t* archive, const ReadOptions& options) {
  std::map<std::string, std::string> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* found = zip_get_name(archive, i, 0);
    const std::string_view name = found != nullptr ? found : "";
    if (name.ends_with(kSuffix)) {
      arrays.emplace(name.substr(0, name.size() - kSuffix.size()), "");
    } else if (name.ends_with("data.pkl")) {
      return NeedsConversion("a PyTorch file", options);
    } else if (name.starts_with("model.weights.")) {
      return NeedsConversion("a Keras model", options);
    } else if (name == "xl/workbook.xml") {
      return InvalidArgument("it is an Excel workbook; save the sheet as CSV");
    }
  }
  if (arrays.empty()) {
    return InvalidArgument("it is a zip archive without .npy files; unzip it");
  }
  return arrays;
}

absl::StatusOr<Array> Extract(const Tensor& file, zip_t* archive,
                              const std::string& name) {
  constexpr int kChunksPerEviction = 128;
  zip_file_t* member = zip_fopen(archive, (name + kSuffix.data()).c_str(), 0);
  if (member == nullptr) return DataLoss("{}", zip_strerror(archive));
  const absl::Cleanup closer = [member] { zip_fclose(member); };

  Spill contents;
  std::string chunk(size_t{1} << 16, '\0');
  for (int64_t chunks = 1;; ++chunks) {
    const zip_int64_t size = zip_fread(member, chunk.data(), chunk.size());
    if (size < 0)
      return DataLoss("it is damaged: {}", zip_file_strerror(member));
    if (size == 0) break;
    RETURN_IF_ERROR(contents.Append({chunk.data(), static_cast<size_t>(size)}));
    // libzip does not tell where in the file it is reading.
    if (chunks % kChunksPerEviction == 0) Evict(file);
  }
  ASSIGN_OR_RETURN(const Tensor npy,
                   contents.Finish(DType::kUInt8, {contents.size()}));
  return ReadNpy(npy);
}

}  // namespace

absl::StatusOr<Array> ReadNpz(const Tensor& file, const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Archive archive, Open(file));
  ASSIGN_OR_RETURN(const auto arrays, ListArrays(archive.get(), options));
  ASSIGN_OR_RETURN(const std::string name, ChooseTensor(arrays, options));
  absl::StatusOr<Array> array = Extract(file, archive.get(), name);
  if (!array.ok()) return Annotate(array.status(), "array " + Quote(name));
  return array;
}

}  // namespace rowcall

#include "core/formats/npz.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/listing.h"
#include "core/formats/npy.h"
#include "core/formats/read_progress.h"
#include "core/formats/spill.h"
#include "core/tensor/copy.h"

namespace rowcall {
namespace {

constexpr std::string_view kSuffix = ".npy";

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

// The little-endian number of `size` bytes at `at`, or 0 beyond the end.
uint64_t NumberAt(std::string_view bytes, uint64_t at, size_t size) {
  uint64_t number = 0;
  if (at <= bytes.size() && size <= bytes.size() - at) {
    std::memcpy(&number, &bytes[at], size);
  }
  return number;
}

// libzip holds an archive's whole directory in memory, and has no limit for it.
// It tries every end record near the end of the file, so all are checked.
absl::Status CheckDirectorySize(std::string_view zip) {
  constexpr uint64_t kLargest = uint64_t{16} << 20;
  constexpr size_t kTail = size_t{65} << 10;
  constexpr std::string_view kEnd = "PK\x05\x06";
  constexpr uint64_t kZip64Locator = 0x07064b50;
  constexpr uint64_t kZip64End = 0x06064b50;
  constexpr size_t kLocatorBytes = 20;
  for (size_t end = zip.find(kEnd, zip.size() - std::min(zip.size(), kTail));
       end != std::string_view::npos; end = zip.find(kEnd, end + 1)) {
    const bool one_disk = NumberAt(zip, end + 4, 4) == 0;
    uint64_t size = one_disk ? NumberAt(zip, end + 12, 4) : 0;
    if (NumberAt(zip, end - kLocatorBytes, 4) == kZip64Locator) {
      const uint64_t end64 = NumberAt(zip, end - kLocatorBytes + 8, 8);
      if (NumberAt(zip, end64, 4) == kZip64End)
        size = NumberAt(zip, end64 + 40, 8);
    }
    if (size <= kLargest) continue;
    return InvalidArgument(
        "its zip directory takes more than {}; save the table in a file of its "
        "own",
        FormatBytes(kLargest));
  }
  return absl::OkStatus();
}

absl::StatusOr<Archive> Open(const Tensor& file) {
  RETURN_IF_ERROR(CheckDirectorySize(AsText(file)));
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

Listed Peek(zip_t* archive, zip_uint64_t index) {
  zip_file_t* member = zip_fopen_index(archive, index, 0);
  if (member == nullptr) return {};
  std::string start(512, '\0');
  start.resize(
      std::max<zip_int64_t>(zip_fread(member, start.data(), start.size()), 0));
  zip_fclose(member);
  return PeekNpy(start);
}

// Other programs also save zip archives.
absl::StatusOr<Listing> ListArrays(zip_t* archive, const ReadOptions& options) {
  Listing arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* found = zip_get_name(archive, i, 0);
    const std::string_view name = found != nullptr ? found : "";
    if (name.ends_with(kSuffix)) {
      arrays.emplace(name.substr(0, name.size() - kSuffix.size()),
                     Peek(archive, i));
    } else if (name.ends_with("data.pkl")) {
      return NeedsConversion("a PyTorch file", options.path);
    } else if (name.starts_with("model.weights.")) {
      return NeedsConversion("a Keras model", options.path);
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
                              const std::string& name,
                              const ReadOptions& options) {
  constexpr int kChunksPerEviction = 128;
  const std::string path = name + kSuffix.data();
  zip_file_t* member = zip_fopen(archive, path.c_str(), 0);
  if (member == nullptr) return DataLoss("{}", zip_strerror(archive));
  const absl::Cleanup closer = [member] { zip_fclose(member); };

  zip_stat_t stated = {};
  zip_stat(archive, path.c_str(), 0, &stated);
  ReadProgress progress(options, "unpacking",
                        static_cast<int64_t>(stated.size));
  Spill contents;
  std::string chunk(size_t{1} << 16, '\0');
  for (int64_t chunks = 1;; ++chunks) {
    const zip_int64_t size = zip_fread(member, chunk.data(), chunk.size());
    if (size < 0)
      return DataLoss("it is damaged: {}", zip_file_strerror(member));
    if (size == 0) break;
    RETURN_IF_ERROR(contents.Append({chunk.data(), static_cast<size_t>(size)}));
    progress.Reached(contents.size());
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
  ASSIGN_OR_RETURN(Listing arrays, ListArrays(archive.get(), options));
  ASSIGN_OR_RETURN(const std::string name, ChooseTensor(arrays, options));
  const std::string source = "array " + Quote(name);
  ASSIGN_OR_RETURN(
      Array array,
      Annotated(Extract(file, archive.get(), name, options), source));
  array.values_from = source;
  arrays.erase(name);
  WarnOfUnreadKeys(arrays, array, options);
  return array;
}

}  // namespace rowcall

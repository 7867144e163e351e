#include "core/repository/part_writer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/status.h"
#include "core/formats/safetensors.h"
#include "core/repository/checksum.h"
#include "core/repository/file.h"
#include "core/repository/validate.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// Writes a file and takes the checksum of each block on the way.
class BlockWriter {
 public:
  // `expected_size` need only be rough.
  BlockWriter(File file, int64_t expected_size) : file_(std::move(file)) {
    // A small block stays in the reader's cache between its checksum and its
    // copy. Only a huge file gets larger ones, to keep its list short.
    constexpr int64_t kMostBlocks = 1 << 16;
    while (expected_size > block_size() * kMostBlocks &&
           block_size() < kLargestBlock) {
      block_size_ *= 2;
    }
  }

  int64_t block_size() const { return block_size_; }
  int64_t size() const { return size_; }

  absl::Status Append(std::span<const std::byte> bytes) {
    size_ += std::ssize(bytes);
    while (!bytes.empty()) {
      const auto piece =
          bytes.first(std::min(bytes.size(), block_size_ - pending_.size()));
      bytes = bytes.subspan(piece.size());
      if (piece.size() == block_size_) {
        RETURN_IF_ERROR(WriteBlock(piece));
        continue;
      }
      pending_.insert(pending_.end(), piece.begin(), piece.end());
      if (pending_.size() < block_size_) break;
      RETURN_IF_ERROR(WriteBlock(pending_));
      pending_.clear();
    }
    return absl::OkStatus();
  }

  // Syncs the file and returns its checksums.
  absl::StatusOr<std::string> Finish() {
    if (!pending_.empty()) RETURN_IF_ERROR(WriteBlock(pending_));
    RETURN_IF_ERROR(file_.Sync());
    return std::move(checksums_);
  }

 private:
  absl::Status WriteBlock(std::span<const std::byte> block) {
    constexpr int64_t kMostUnsynced = int64_t{32} << 20;
    checksums_ += Checksum(block);
    RETURN_IF_ERROR(file_.Append(block));
    unsynced_ += std::ssize(block);
    if (unsynced_ >= kMostUnsynced) {
      file_.StartSync();
      unsynced_ = 0;
    }
    return absl::OkStatus();
  }

  File file_;
  size_t block_size_ = size_t{256} << 10;
  std::vector<std::byte> pending_;  // Less than a block.
  int64_t size_ = 0;
  int64_t unsynced_ = 0;
  std::string checksums_;
};

using Rows = std::span<const int64_t>;
using RowVisitor = std::function<absl::Status(Rows)>;

template <typename T>
absl::Status Put(SafetensorsWriter& out, const T& values) {
  return out.Write(std::as_bytes(std::span(values)));
}

// Deals a table's rows and keys to the part files of one layer.
class PartWriter {
 public:
  PartWriter(const RowSource& source, int parts, Strategy strategy,
             const Progress& progress)
      : source_(source),
        table_(source.table),
        keys_(source.keys),
        parts_(parts),
        partition_(strategy, parts, table_.base_rows),
        progress_(progress),
        row_bytes_(static_cast<int64_t>(FormatOf(table_).bytes())) {}

  absl::StatusOr<Part> Write(const std::string& folder, int index) {
    index_ = index;
    part_ = {.file = {.name = fmt::format(
                          "{}.{}.safetensors", table_.name,
                          source_.read ? std::to_string(index) : "deleted")}};
    text_bytes_ = 0;
    RETURN_IF_ERROR(ForEachRun([this](Rows rows) { return Count(rows); }));
    const std::vector<Section> sections = ListSections();

    ASSIGN_OR_RETURN(File file,
                     File::CreateNew(folder + "/" + part_.file.name));
    BlockWriter blocks(std::move(file), part_.rows * row_bytes_);
    std::vector<SafetensorsWriter::Declaration> tensors;
    tensors.reserve(sections.size());
    for (const Section& section : sections) tensors.push_back(section.tensor);
    ASSIGN_OR_RETURN(
        SafetensorsWriter out,
        SafetensorsWriter::Start(tensors, Metadata(), [&](auto bytes) {
          return blocks.Append(bytes);
        }));
    for (const Section& section : sections) {
      const int64_t offset = blocks.size();
      RETURN_IF_ERROR((this->*section.write)(out));
      part_.*section.extent = ByteRange{offset, blocks.size() - offset};
    }
    RETURN_IF_ERROR(out.Finish());
    ASSIGN_OR_RETURN(part_.checksums, blocks.Finish());
    part_.size = blocks.size();
    part_.block_size = blocks.block_size();
    return std::move(part_);
  }

 private:
  struct Section {
    SafetensorsWriter::Declaration tensor;
    std::optional<ByteRange> Part::* extent;
    absl::Status (PartWriter::*write)(SafetensorsWriter&);
  };

  bool has_keys() const { return keys_.type != KeyType::kDense; }
  bool has_text() const { return keys_.type == KeyType::kString; }

  // Wider types come first, which aligns them all.
  std::vector<Section> ListSections() const {
    std::vector<Section> sections;
    if (table_.key_type != KeyType::kDense) {
      sections.push_back({{"key_hashes", DType::kInt64, {part_.rows}},
                          &Part::key_hashes,
                          &PartWriter::WriteHashes});
    }
    if (has_keys()) {
      sections.push_back(
          {{has_text() ? "key_ends" : "keys", DType::kInt64, {part_.rows}},
           &Part::keys,
           &PartWriter::WriteKeys});
    }
    if (source_.read) {
      const bool packed = table_.quantization != Quantization::kNone;
      Dims shape = packed ? Dims{row_bytes_} : table_.row_shape;
      shape.insert(shape.begin(), part_.rows);
      sections.push_back(
          {{"rows", packed ? DType::kUInt8 : table_.dtype, shape},
           &Part::values,
           &PartWriter::WriteRows});
    }
    if (has_text()) {
      sections.push_back({{"key_text", DType::kUInt8, {text_bytes_}},
                          &Part::key_text,
                          &PartWriter::WriteText});
    }
    return sections;
  }

  // Lets ReadTables() read the file by itself.
  std::map<std::string, std::string> Metadata() const {
    std::map<std::string, std::string> metadata;
    if (!source_.read) return metadata;
    if (table_.quantization != Quantization::kNone) {
      metadata["quantization:rows"] = Name(table_.quantization);
    }
    if (has_keys()) metadata["keys:rows"] = has_text() ? "key_ends" : "keys";
    if (has_text()) metadata["key_text:rows"] = "key_text";
    return metadata;
  }

  // Gives `visit` the source's rows that belong to this part, a few at a time.
  absl::Status ForEachRun(const RowVisitor& visit) const {
    const auto length = static_cast<size_t>(source_.run_length());
    const int64_t count =
        has_keys() ? keys_.size() : partition_.RowsOf(index_, table_.rows);
    auto skipped = source_.skipped.begin();
    std::vector<int64_t> run;
    for (int64_t i = 0; i < count; ++i) {
      if (!has_keys()) {
        run.push_back(partition_.IdAt({index_, i}));
      } else if (skipped != source_.skipped.end() && *skipped == i) {
        ++skipped;
      } else if (parts_ == 1 ||
                 ShardOfHash(HashAt(keys_, i), parts_) == index_) {
        run.push_back(i);
      }
      if (run.size() < length) continue;
      RETURN_IF_ERROR(visit(run));
      run.clear();
    }
    return run.empty() ? absl::OkStatus() : visit(run);
  }

  absl::Status Count(Rows rows) {
    part_.rows += std::ssize(rows);
    if (has_text()) {
      for (const int64_t row : rows) {
        text_bytes_ += std::ssize(keys_.StringAt(row));
      }
    }
    return Report();
  }

  absl::Status Report() const {
    if (!progress_) return absl::OkStatus();
    return progress_(table_.name, done_,
                     source_.size() - std::ssize(source_.skipped));
  }

  absl::Status WriteHashes(SafetensorsWriter& out) {
    // A part is a range of hashes, and each pass sorts a range within that.
    const int passes = HashPasses(part_.rows);
    std::vector<uint64_t> hashes;
    for (int pass = 0; pass < passes; ++pass) {
      hashes.clear();
      RETURN_IF_ERROR(ForEachRun([&](Rows rows) {
        for (const int64_t row : rows) {
          const uint64_t hash = HashAt(keys_, row);
          if (ShardOfHash(hash, parts_ * passes) == index_ * passes + pass) {
            hashes.push_back(hash);
          }
        }
        return Report();
      }));
      std::ranges::sort(hashes);
      RETURN_IF_ERROR(Put(out, hashes));
    }
    return absl::OkStatus();
  }

  absl::Status WriteKeys(SafetensorsWriter& out) {
    std::vector<int64_t> numbers;
    int64_t end = 0;
    return ForEachRun([&](Rows rows) {
      numbers.clear();
      for (const int64_t row : rows) {
        if (has_text()) end += std::ssize(keys_.StringAt(row));
        numbers.push_back(has_text() ? end : keys_.IntegerAt(row));
      }
      return Put(out, numbers);
    });
  }

  absl::Status WriteText(SafetensorsWriter& out) {
    return ForEachRun([&](Rows rows) {
      for (const int64_t row : rows) {
        RETURN_IF_ERROR(Put(out, keys_.StringAt(row)));
      }
      return absl::OkStatus();
    });
  }

  absl::Status WriteRows(SafetensorsWriter& out) {
    RunReader reader(source_, parts_);
    return ForEachRun([&](Rows rows) {
      ASSIGN_OR_RETURN(const auto bytes, reader.Read(rows));
      RETURN_IF_ERROR(out.Write(bytes));
      done_ += std::ssize(rows);
      return Report();
    });
  }

  const RowSource& source_;
  const TableInfo& table_;
  const Keys& keys_;
  const int parts_;
  const Partition partition_;
  const Progress& progress_;
  const int64_t row_bytes_;
  int64_t done_ = 0;  // Rows, over all parts.

  // The part being written.
  int index_ = 0;
  Part part_;
  int64_t text_bytes_ = 0;
};

}  // namespace

int HashPasses(int64_t keys) {
  constexpr int64_t kKeysPerPass = 2 << 20;
  constexpr int64_t kMostPasses = 32;
  return static_cast<int>(std::min(keys / kKeysPerPass + 1, kMostPasses));
}

absl::StatusOr<std::vector<Part>> WriteParts(const std::string& folder,
                                             const RowSource& source, int parts,
                                             Strategy strategy,
                                             const Progress& progress) {
  PartWriter writer(source, parts, strategy, progress);
  std::vector<Part> written;
  for (int index = 0; index < parts; ++index) {
    ASSIGN_OR_RETURN(Part part, writer.Write(folder, index));
    written.push_back(std::move(part));
  }
  RETURN_IF_ERROR(source.CheckUnchanged());
  return written;
}

}  // namespace rowcall

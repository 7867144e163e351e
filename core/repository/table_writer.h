// From a user's table to the parts of a layer.

#ifndef ROWCALL_CORE_REPOSITORY_TABLE_WRITER_H_
#define ROWCALL_CORE_REPOSITORY_TABLE_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/kernels/row_format.h"
#include "core/repository/draft.h"
#include "core/repository/part_writer.h"
#include "core/repository/publish.h"
#include "core/repository/survey.h"
#include "core/table/table_data.h"

namespace rowcall {

// Reads a table's rows as the type in which they are to be stored, and
// measures what that loses. Not thread-safe.
class RowConverter {
 public:
  // `table` describes `data`, which must outlive the converter.
  static absl::StatusOr<RowConverter> Create(const TableInfo& table,
                                             const TableData& data,
                                             StoredType type);

  // Fails rather than turn a finite value into one that is not.
  absl::Status Read(std::span<const int64_t> rows, std::byte* out);

  // Over the finite values read so far. Empty if the types are the same.
  std::optional<ConversionError> error() const;

 private:
  RowConverter(const TableInfo& table, const TableData& data, StoredType type);

  // Writes `count` contiguous rows as the floating type `dtype`.
  void Convert(const std::byte* rows, size_t count, const RowFormat& format,
               DType dtype, void* out);
  absl::Status ConvertBatch(std::span<const int64_t> rows, std::byte* out);
  absl::Status Measure(std::span<const int64_t> rows);
  absl::Status Unfit(int64_t row, std::span<const double> values) const;

  std::string name_;
  const TableData* data_;
  RowFormat from_;
  RowFormat to_;
  bool converts_;

  std::vector<std::byte> source_;
  std::vector<RowAddress> addresses_;
  std::vector<float> floats_;
  std::vector<double> before_;
  std::vector<double> after_;

  double largest_error_ = 0;
  double squared_errors_ = 0;
  double squared_values_ = 0;
  int64_t values_ = 0;
};

// Writes a user's table as the parts of a layer, converting its rows if
// necessary. Create() is separate from Write() so that a publish can check all
// its tables before it writes any.
class TableWriter {
 public:
  // Makes every check of `data` that does not need its rows. `data` must
  // outlive the writer. `given` describes it, and `stored` describes the table
  // that its rows go to.
  static absl::StatusOr<TableWriter> Create(const TableData& data,
                                            const TableInfo& given,
                                            const TableInfo& stored);

  // Writes the layer's `parts`, and says what it did. With no `draft`, it only
  // reads the rows.
  absl::StatusOr<PublishedTable> Write(const Draft* draft, int parts,
                                       Strategy strategy,
                                       const Progress& progress, Layer& layer);

  const RowSource& source() const { return source_; }
  const Survey& survey() const { return survey_; }  // After Write().

 private:
  TableWriter(RowSource source, RowConverter converter)
      : source_(std::move(source)), converter_(std::move(converter)) {}

  RowSource source_;
  RowConverter converter_;
  Survey survey_;
};

// Writes the file of a new layer, after which the table has `table.rows` rows.
absl::StatusOr<StoredTable> StoreLayer(const Draft& draft,
                                       const TableInfo& table,
                                       const Layer& layer);

// Commits the draft and sets `published.version`, unless the findings that
// `compose` leaves in `published` refuse it. A dry run has no draft.
absl::Status CommitIfChecked(
    Draft* draft, const std::function<absl::StatusOr<Manifest>()>& compose,
    const CheckOptions& options, Published& published);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_TABLE_WRITER_H_

// A table's rows, read on demand so that they need not fit in memory.

#ifndef ROWCALL_CORE_REPOSITORY_ROW_SOURCE_H_
#define ROWCALL_CORE_REPOSITORY_ROW_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/table/table_data.h"
#include "rowcall/lookup.h"

namespace rowcall {

// Rows numbered from 0, which come from a user's table or from Fold().
struct RowSource {
  TableInfo table;  // The table that they belong to.
  // One for each row. Without them, the rows are all of a dense table.
  Keys keys;
  std::vector<int64_t> skipped;  // Rows to leave out, ascending.
  // Writes the stored bytes of some rows. Empty for keys that are deleted.
  std::function<absl::Status(std::span<const int64_t> rows, std::byte* out)>
      read;
  // The mapped files behind `read`, to keep out of the resident set.
  std::vector<Tensor> mapped;

  // With the skipped ones.
  int64_t size() const {
    return keys.type == KeyType::kDense ? table.rows : keys.size();
  }
  // How many rows to read at once.
  int64_t run_length() const;
  // Fails if a file that the rows or keys come from has been written to.
  absl::Status CheckUnchanged() const;
};

// Reads runs of a source's rows, and keeps what it has passed from piling up in
// the resident set. `source` must outlive it.
class RunReader {
 public:
  // Of each page of the source, it will read one row in `stride`.
  explicit RunReader(const RowSource& source, int stride = 1);

  // The result lasts until the next call.
  absl::StatusOr<std::span<const std::byte>> Read(
      std::span<const int64_t> rows);

 private:
  const RowSource& source_;
  const int64_t most_resident_;
  int64_t resident_ = 0;
  std::vector<std::byte> buffer_;
};

// Gives `visit` all the rows in order, a run at a time, and then checks that
// the source has not changed.
absl::Status ReadAll(
    const RowSource& source,
    absl::FunctionRef<absl::Status(std::span<const std::byte>)> visit);

// The hash of the `i`th key, of either type.
uint64_t HashAt(const Keys& keys, int64_t i);

// What a lookup would call row `i`: its key or, if there are none, `i`.
Id IdAt(const Keys& keys, int64_t i);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_ROW_SOURCE_H_

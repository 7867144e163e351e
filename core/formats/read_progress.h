#ifndef ROWCALL_CORE_FORMATS_READ_PROGRESS_H_
#define ROWCALL_CORE_FORMATS_READ_PROGRESS_H_

#include <cstdint>
#include <string_view>

#include "core/formats/array.h"

namespace rowcall {

// Logs how far a reader has come through a large file, if its options ask for
// that. It writes at most twenty lines, and none for a small file.
class ReadProgress {
 public:
  // `verb` is "reading" or the like. It and `options` must outlive this.
  ReadProgress(const ReadOptions& options, std::string_view verb,
               int64_t total_bytes);

  // Cheap enough to call for every row.
  void Reached(int64_t bytes) {
    if (bytes >= next_) Log(bytes);
  }

 private:
  void Log(int64_t bytes);

  const ReadOptions& options_;
  std::string_view verb_;
  int64_t total_;
  int64_t step_;
  int64_t next_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_READ_PROGRESS_H_

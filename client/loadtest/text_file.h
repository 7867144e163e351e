#ifndef ROWCALL_CLIENT_LOADTEST_TEXT_FILE_H_
#define ROWCALL_CLIENT_LOADTEST_TEXT_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "core/base/status.h"
#include "core/formats/gzip.h"
#include "core/formats/text/text_file.h"
#include "rowcall/tensor.h"

namespace rowcall::loadtest {

// A file's text, uncompressed and in UTF-8.
inline absl::StatusOr<Tensor> ReadText(const std::string& path) {
  ASSIGN_OR_RETURN(const Tensor file, Tensor::MapFile(path));
  ASSIGN_OR_RETURN(const Tensor plain, Gunzip(file));
  return DecodeText(plain);
}

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_TEXT_FILE_H_

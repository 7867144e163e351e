#ifndef ROWCALL_CLIENT_ONNX_READ_H_
#define ROWCALL_CLIENT_ONNX_READ_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/onnx/connection.h"

namespace rowcall::onnx {

// One entry of a node's `queries` attribute, which docs/reference/onnx.md
// defines. Enums have the C API's numbers.
struct Read {
  std::string table;
  std::vector<int64_t> row_shape;
  int32_t dtype = 0;
  int element_type = 0;  // ONNX's number for `dtype`.
  int32_t combiner = 0;
  bool has_offsets = false;
  bool is_window = false;  // The offsets may leave ids out.
  bool has_weights = false;
  int64_t wrap = 0;  // Added to a negative id.
  std::optional<int64_t> padding_id;
  std::optional<double> max_norm;
  std::optional<double> norm_type;
  int32_t on_missing = 0;
  std::optional<std::string> default_id;
};

// A read without a policy for missing ids takes that of `settings`.
std::vector<Read> ParseReads(const std::string& attribute,
                             const Settings& settings);

}  // namespace rowcall::onnx

#endif  // ROWCALL_CLIENT_ONNX_READ_H_

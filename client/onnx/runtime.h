// ONNX Runtime's calls in C++'s types. As in that runtime's own C++ interface,
// an error is an exception, which the operator's entry points catch.

#ifndef ROWCALL_CLIENT_ONNX_RUNTIME_H_
#define ROWCALL_CLIENT_ONNX_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "client/onnx/runtime_abi.h"

namespace rowcall::onnx {

struct Error : std::runtime_error {
  explicit Error(const std::string& message,
                 ort::ErrorCode code = ort::kInvalidArgument)
      : std::runtime_error(message), code(code) {}

  ort::ErrorCode code;
};

void Check(const ort::Api* api, ort::Status* status);

std::string Attribute(const ort::Api* api, const ort::KernelInfo* info,
                      const char* name);

std::optional<std::string> SessionSetting(const ort::Api* api,
                                          const ort::SessionOptions* options,
                                          const std::string& name);

struct Input {
  template <typename T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data), count};
  }

  const void* data = nullptr;  // Not null, even if there are no values.
  size_t count = 1;
  std::vector<int64_t> shape;
};

// One run of one node.
class Context {
 public:
  Context(const ort::Api* api, ort::KernelContext* context)
      : api_(api), context_(context) {}

  void CheckCounts(size_t inputs, size_t outputs) const;
  Input Read(size_t input, ort::ElementType type) const;
  // `type` is ONNX's number for the type of `values`.
  void Write(size_t output, int type, std::span<const int64_t> shape,
             std::span<const std::byte> values) const;

 private:
  std::vector<int64_t> ShapeOf(const ort::Value* value, int type,
                               const char* role, size_t number) const;

  const ort::Api* api_;
  ort::KernelContext* context_;
};

}  // namespace rowcall::onnx

#endif  // ROWCALL_CLIENT_ONNX_RUNTIME_H_

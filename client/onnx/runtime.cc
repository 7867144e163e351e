#include "client/onnx/runtime.h"

#include <cstring>
#include <memory>

#include "fmt/format.h"

namespace rowcall::onnx {
namespace {

// For the calls that first give a size, with the final NUL, and then the text.
template <typename Getter>
std::string FetchText(const ort::Api* api, Getter get) {
  size_t size = 0;
  Check(api, get(static_cast<char*>(nullptr), &size));
  std::string text(size, '\0');
  Check(api, get(text.data(), &size));
  text.pop_back();
  return text;
}

}  // namespace

void Check(const ort::Api* api, ort::Status* status) {
  if (status == nullptr) return;
  const std::string message = ort::GetErrorMessage(api, status);
  ort::ReleaseStatus(api, status);
  throw Error(message, ort::kFail);
}

std::string Attribute(const ort::Api* api, const ort::KernelInfo* info,
                      const char* name) {
  return FetchText(api, [&](char* text, size_t* size) {
    return ort::KernelInfoGetAttribute_string(api, info, name, text, size);
  });
}

std::optional<std::string> SessionSetting(const ort::Api* api,
                                          const ort::SessionOptions* options,
                                          const std::string& name) {
  int has = 0;
  Check(api, ort::HasSessionConfigEntry(api, options, name.c_str(), &has));
  if (has == 0) return std::nullopt;
  return FetchText(api, [&](char* text, size_t* size) {
    return ort::GetSessionConfigEntry(api, options, name.c_str(), text, size);
  });
}

void Context::CheckCounts(size_t inputs, size_t outputs) const {
  size_t has_inputs = 0;
  size_t has_outputs = 0;
  Check(api_, ort::KernelContext_GetInputCount(api_, context_, &has_inputs));
  Check(api_, ort::KernelContext_GetOutputCount(api_, context_, &has_outputs));
  if (has_inputs == inputs && has_outputs == outputs) return;
  throw Error(fmt::format(
      "the node has {} inputs and {} outputs, but its queries need {} and {}",
      has_inputs, has_outputs, inputs, outputs));
}

std::vector<int64_t> Context::ShapeOf(const ort::Value* value, int type,
                                      const char* role, size_t number) const {
  if (value == nullptr)
    throw Error(fmt::format("the node lacks {} {}", role, number));
  ort::TensorInfo* info = nullptr;
  Check(api_, ort::GetTensorTypeAndShape(api_, value, &info));
  const auto release = [this](ort::TensorInfo* used) {
    ort::ReleaseTensorTypeAndShapeInfo(api_, used);
  };
  const std::unique_ptr<ort::TensorInfo, decltype(release)> owner(info,
                                                                  release);

  ort::ElementType found = ort::kAnyType;
  Check(api_, ort::GetTensorElementType(api_, info, &found));
  if (found != type) {
    throw Error(fmt::format("{} {} has ONNX's element type {}, not {}", role,
                            number, static_cast<int>(found), type));
  }
  size_t rank = 0;
  Check(api_, ort::GetDimensionsCount(api_, info, &rank));
  std::vector<int64_t> shape(rank);
  if (rank > 0) Check(api_, ort::GetDimensions(api_, info, shape.data(), rank));
  return shape;
}

Input Context::Read(size_t input, ort::ElementType type) const {
  const ort::Value* value = nullptr;
  Check(api_, ort::KernelContext_GetInput(api_, context_, input, &value));
  Input read{.shape = ShapeOf(value, type, "input", input)};
  for (const int64_t size : read.shape) read.count *= size;
  void* data = nullptr;
  Check(api_, ort::GetTensorMutableData(api_, value, &data));
  static constexpr int64_t kNothing = 0;
  read.data = read.count == 0 ? &kNothing : data;
  return read;
}

void Context::Write(size_t output, int type, std::span<const int64_t> shape,
                    std::span<const std::byte> values) const {
  ort::Value* value = nullptr;
  Check(api_, ort::KernelContext_GetOutput(api_, context_, output, shape.data(),
                                           shape.size(), &value));
  // The graph chose the type, and so the size.
  ShapeOf(value, type, "output", output);
  if (values.empty()) return;
  void* data = nullptr;
  Check(api_, ort::GetTensorMutableData(api_, value, &data));
  std::memcpy(data, values.data(), values.size());
}

}  // namespace rowcall::onnx

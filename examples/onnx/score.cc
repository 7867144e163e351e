// Scores samples with a split model on ONNX Runtime, with no Python.
//
//   score librowcall_onnx.so DENSE.onnx HOST:PORT,... < samples
//
// The model's inputs are `dense` (float32) and `ids` (int64), each with a row
// for a sample. Each line of the input has a sample's values in that order.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdint>
#include <iostream>
#include <vector>

namespace {

// Reads one sample's row of an input.
template <typename T>
Ort::Value ReadRow(const Ort::Session& session, size_t input) {
  std::vector<int64_t> shape =
      session.GetInputTypeInfo(input).GetTensorTypeAndShapeInfo().GetShape();
  shape[0] = 1;
  Ort::Value row = Ort::Value::CreateTensor<T>(
      Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  const size_t count = row.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i)
    std::cin >> row.GetTensorMutableData<T>()[i];
  return row;
}

void Score(const char* library, const char* model, const char* target) {
  const Ort::Env env;
  Ort::SessionOptions options;
  options.AddConfigEntry("rowcall.target", target);
  options.RegisterCustomOpsLibrary(library);
  Ort::Session session(env, model, options);

  const std::array names = {"dense", "ids"};
  const char* const output = "score";
  while (true) {
    const std::array inputs = {ReadRow<float>(session, 0),
                               ReadRow<int64_t>(session, 1)};
    if (!std::cin) return;
    const auto scores = session.Run(Ort::RunOptions(), names.data(),
                                    inputs.data(), inputs.size(), &output, 1);
    std::cout << scores[0].GetTensorData<float>()[0] << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: score librowcall_onnx.so DENSE.onnx HOST:PORT,...\n";
    return 2;
  }
  try {
    Score(argv[1], argv[2], argv[3]);
  } catch (const Ort::Exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

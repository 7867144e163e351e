#ifndef ROWCALL_CLIENT_ONNX_LOOKUP_NODE_H_
#define ROWCALL_CLIENT_ONNX_LOOKUP_NODE_H_

#include <memory>
#include <string>
#include <vector>

#include "client/onnx/connection.h"
#include "client/onnx/read.h"
#include "client/onnx/runtime.h"

namespace rowcall::onnx {

// One ai.rowcall.Lookup node of a session. Each run of it is one request.
// Thread-safe.
class LookupNode {
 public:
  LookupNode(const ort::Api* api, const ort::KernelInfo* info,
             const Settings& settings);

  void Run(ort::KernelContext* run) const;

  const ort::Api* api() const { return api_; }

 private:
  const ort::Api* api_;
  std::string model_;
  std::vector<Read> reads_;
  size_t inputs_ = 1;  // The first is the version.
  std::shared_ptr<Connection> connection_;
};

}  // namespace rowcall::onnx

#endif  // ROWCALL_CLIENT_ONNX_LOOKUP_NODE_H_

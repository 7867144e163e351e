#ifndef ROWCALL_CLIENT_ONNX_CONNECTION_H_
#define ROWCALL_CLIENT_ONNX_CONNECTION_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "rowcall/c.h"

namespace rowcall::onnx {

// By name, without the prefix that a session or the environment gives it.
using Settings = std::map<std::string, std::string>;

// The settings that `get` has for names such as "rowcall.target".
Settings ReadSettings(
    const std::function<std::optional<std::string>(const std::string&)>& get);

// Adds what `settings` lacks from variables such as ROWCALL_TARGET.
Settings WithEnvironment(Settings settings);

// Throws the C API's error, if `code` is one.
void CheckCall(int code);

// A client that opens on first use, so that a model may load before its
// cluster is up, and again after a fork. Nodes and sessions with the same
// settings share one. Thread-safe.
class Connection {
 public:
  static std::shared_ptr<Connection> For(Settings settings,
                                         const std::string& model);

  explicit Connection(Settings settings) : settings_(std::move(settings)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  rowcall_client* client();

 private:
  const Settings settings_;
  std::mutex mutex_;
  rowcall_client* client_ = nullptr;
  pid_t process_ = 0;  // That `client_` was opened in.
};

}  // namespace rowcall::onnx

#endif  // ROWCALL_CLIENT_ONNX_CONNECTION_H_

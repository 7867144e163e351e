#include "client/onnx/connection.h"

#include <unistd.h>

#include <array>
#include <cctype>
#include <cstdlib>
#include <vector>

#include "client/onnx/runtime.h"

namespace rowcall::onnx {
namespace {

constexpr std::array kNames = {"target",          "repository", "timeout",
                               "tls_ca",          "tls_cert",   "tls_key",
                               "tls_server_name", "token",      "token_file",
                               "on_missing",      "default_id"};

bool HasSource(const Settings& settings) {
  return settings.contains("target") || settings.contains("repository");
}

}  // namespace

Settings ReadSettings(
    const std::function<std::optional<std::string>(const std::string&)>& get) {
  Settings settings;
  for (const std::string name : kNames) {
    const auto value = get("rowcall." + name);
    if (value && !value->empty()) settings[name] = *value;
  }
  return settings;
}

Settings WithEnvironment(Settings settings) {
  Settings variables =
      ReadSettings([](std::string name) -> std::optional<std::string> {
        for (char& letter : name) {
          letter =
              letter == '.' ? '_' : static_cast<char>(std::toupper(letter));
        }
        const char* value = std::getenv(name.c_str());
        return value == nullptr ? std::nullopt : std::optional(value);
      });
  if (HasSource(settings)) {
    variables.erase("target");
    variables.erase("repository");
  }
  settings.merge(variables);
  return settings;
}

void CheckCall(int code) {
  if (code == 0) return;
  // INVALID_ARGUMENT, NOT_FOUND and OUT_OF_RANGE are the request's own fault.
  const bool callers = code == 3 || code == 5 || code == 11;
  throw Error(rowcall_error_message(),
              callers ? ort::kInvalidArgument : ort::kFail);
}

std::shared_ptr<Connection> Connection::For(Settings settings,
                                            const std::string& model) {
  if (!HasSource(settings)) {
    throw Error(
        "no cluster is named; give the session the setting rowcall.target, or "
        "set ROWCALL_TARGET, to the HOST:PORT of every server with commas "
        "between them");
  }
  settings.erase("on_missing");
  settings.erase("default_id");
  if (settings.contains("repository")) {
    settings["model"] = model;
  } else if (settings.contains("timeout")) {
    settings["connect_timeout"] = settings["timeout"];
  }

  static std::mutex mutex;
  static std::map<Settings, std::weak_ptr<Connection>> shared;
  const std::scoped_lock lock(mutex);
  std::erase_if(shared,
                [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Connection> connection = shared[settings].lock();
  if (!connection)
    shared[settings] = connection = std::make_shared<Connection>(settings);
  return connection;
}

Connection::~Connection() {
  if (client_ != nullptr) rowcall_close(client_);
}

rowcall_client* Connection::client() {
  {
    const std::scoped_lock lock(mutex_);
    if (process_ == getpid()) return client_;
  }
  // Without the lock, so that no run waits for another's attempt to time out.
  std::vector<const char*> list;
  for (const auto& [name, value] : settings_)
    list.insert(list.end(), {name.c_str(), value.c_str()});
  list.push_back(nullptr);
  rowcall_client* spare = nullptr;
  CheckCall(rowcall_open(list.data(), &spare));

  const std::scoped_lock lock(mutex_);
  if (std::exchange(process_, getpid()) != getpid()) std::swap(client_, spare);
  if (spare != nullptr) rowcall_close(spare);
  return client_;
}

}  // namespace rowcall::onnx

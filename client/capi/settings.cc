#include "client/capi/settings.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/engine/load_models.h"
#include "core/engine/local_engine.h"
#include "rowcall/engine.h"
#include "rowcall/router.h"

namespace rowcall::capi {
namespace {

// The settings that nothing has taken yet, so that none is ignored in silence.
class Settings {
 public:
  static absl::StatusOr<Settings> Read(const char* const* list) {
    if (list == nullptr) return InvalidArgument("settings is NULL");
    Settings settings;
    for (; list[0] != nullptr; list += 2) {
      if (list[1] == nullptr) {
        return InvalidArgument("the setting {} has no value", Quote(list[0]));
      }
      settings.left_[list[0]] = list[1];
    }
    return settings;
  }

  bool Has(const std::string& name) const { return left_.contains(name); }

  std::string Take(const std::string& name, const std::string& otherwise = "") {
    auto entry = left_.extract(name);
    return entry ? entry.mapped() : otherwise;
  }

  absl::Status TakeDuration(const std::string& name, absl::Duration& duration) {
    if (!Has(name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(duration, Annotated(ParseDuration(Take(name)), name));
    return absl::OkStatus();
  }

  absl::Status CheckAllTaken(std::string_view by) const {
    if (left_.empty()) return absl::OkStatus();
    return InvalidArgument("{} has no setting {}", by,
                           Quote(left_.begin()->first));
  }

 private:
  std::map<std::string, std::string> left_;
};

absl::StatusOr<Opened> OpenRouter(Settings& settings, absl::Duration timeout) {
  Router::Options options{
      .credentials = {.tls_ca_file = settings.Take("tls_ca"),
                      .tls_cert_file = settings.Take("tls_cert"),
                      .tls_key_file = settings.Take("tls_key"),
                      .tls_server_name = settings.Take("tls_server_name"),
                      .token_file = settings.Take("token_file"),
                      .token = settings.Take("token")}};
  const std::string targets = settings.Take("target");
  for (const std::string_view target : SplitText(targets, ",")) {
    options.targets.emplace_back(target);
  }
  RETURN_IF_ERROR(
      settings.TakeDuration("connect_timeout", options.connect_timeout));
  RETURN_IF_ERROR(settings.CheckAllTaken("a Router"));
  ASSIGN_OR_RETURN(auto router, Router::Connect(std::move(options)));
  return Opened{std::move(router), timeout, /*has_threads=*/true};
}

absl::StatusOr<Opened> OpenEngine(Settings& settings, absl::Duration timeout) {
  const std::string directory = settings.Take("repository");
  const std::string follow = settings.Take("follow", "true");
  Engine::FollowOptions options{.model = settings.Take("model")};
  RETURN_IF_ERROR(settings.TakeDuration("grace_period", options.grace_period));
  RETURN_IF_ERROR(settings.CheckAllTaken("an Engine"));
  if (follow == "false") {
    ASSIGN_OR_RETURN(auto snapshots, LoadModels(directory, options.model));
    return Opened{MakeEngine(std::move(snapshots)), timeout,
                  /*has_threads=*/false};
  }
  if (follow != "true") {
    return InvalidArgument(R"(follow is {}, not "true" or "false")",
                           Quote(follow));
  }
  ASSIGN_OR_RETURN(auto engine, Engine::Follow(directory, options));
  return Opened{std::move(engine), timeout, /*has_threads=*/true};
}

}  // namespace

absl::StatusOr<Opened> Open(const char* const* settings) {
  ASSIGN_OR_RETURN(Settings given, Settings::Read(settings));
  absl::Duration timeout = Request().timeout;
  RETURN_IF_ERROR(given.TakeDuration("timeout", timeout));
  if (given.Has("target") == given.Has("repository")) {
    return InvalidArgument(
        R"(give exactly one of the settings "target" and "repository")");
  }
  return given.Has("target") ? OpenRouter(given, timeout)
                             : OpenEngine(given, timeout);
}

}  // namespace rowcall::capi

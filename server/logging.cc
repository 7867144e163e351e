#include "server/logging.h"

#include <atomic>
#include <ctime>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "spdlog/formatter.h"
#include "spdlog/spdlog.h"

#if __has_include("absl/log/log_sink_registry.h")
#define ROWCALL_GRPC_LOGS_TO_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#else
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#endif

namespace rowcall {
namespace {

// Writes each log entry as one line of text or JSON.
class LineFormatter : public spdlog::formatter {
 public:
  explicit LineFormatter(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& message,
              spdlog::memory_buf_t& line) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(message.time),
                         absl::UTCTimeZone());
    const auto level = spdlog::level::to_string_view(message.level);
    const std::string_view text(message.payload.data(), message.payload.size());
    const auto out = std::back_inserter(line);
    if (format_ == LogFormat::kJson) {
      fmt::format_to(
          out, R"({{"time":"{}","level":"{}","message":{}}})", time, level,
          nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                    nlohmann::json::error_handler_t::replace));
    } else {
      fmt::format_to(out, "{} {}: ", time, level);
      for (const char c : text) {
        if (absl::ascii_iscntrl(c)) {
          fmt::format_to(out, "\\x{:02x}", static_cast<int>(c));
        } else {
          line.push_back(c);
        }
      }
    }
    line.push_back('\n');
  }

  std::unique_ptr<formatter> clone() const override {
    return std::make_unique<LineFormatter>(format_);
  }

 private:
  LogFormat format_;
};

// Anyone who can reach the port can make gRPC or Protobuf log an error, with a
// bad handshake for one, so only one a second is a warning.
void LogFromGrpc(bool is_error, std::string_view text) {
  static std::atomic<std::time_t> last_warning = 0;
  const std::time_t now = std::time(nullptr);
  const bool warn = is_error && last_warning.exchange(now) != now;
  spdlog::log(warn ? spdlog::level::warn : spdlog::level::debug, "gRPC: {}",
              text);
}

#ifdef ROWCALL_GRPC_LOGS_TO_ABSEIL
void CaptureGrpcLogs() {
  class Sink : public absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      LogFromGrpc(entry.log_severity() >= absl::LogSeverity::kError,
                  entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  static auto* const sink = new Sink;
  absl::AddLogSink(sink);
}
#else
void CaptureGrpcLogs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    LogFromGrpc(entry->severity == GPR_LOG_SEVERITY_ERROR, entry->message);
  });
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel level,
                                     const char*, int,
                                     const std::string& text) {
    LogFromGrpc(level >= google::protobuf::LOGLEVEL_ERROR, text);
  });
}
#endif

}  // namespace

void ConfigureLogging(const LogOptions& options) {
  constexpr spdlog::level::level_enum kLevels[] = {
      spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
      spdlog::level::err};
  spdlog::set_level(kLevels[static_cast<int>(options.level)]);
  spdlog::set_formatter(std::make_unique<LineFormatter>(options.format));
  CaptureGrpcLogs();
}

}  // namespace rowcall

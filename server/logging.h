#ifndef ROWCALL_SERVER_LOGGING_H_
#define ROWCALL_SERVER_LOGGING_H_

#include <cstdint>

namespace rowcall {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

struct LogOptions {
  LogLevel level = LogLevel::kInfo;
  LogFormat format = LogFormat::kText;
};

// Sets up the process's log, gRPC's messages included. Whatever a message
// holds, it takes exactly one line. Call before any thread is started.
void ConfigureLogging(const LogOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_LOGGING_H_

// Sends traffic through a client and measures what comes back.

#ifndef ROWCALL_CLIENT_LOADTEST_DRIVER_H_
#define ROWCALL_CLIENT_LOADTEST_DRIVER_H_

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "client/loadtest/recorder.h"
#include "client/loadtest/traffic.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

// What it refers to must outlive it. Runs one load at a time.
struct Driver {
  Client& client;
  const Traffic& traffic;
  Recorder& recorder;
  Request envelope;  // All of a request but its queries.

  // Optional. Checks a reply, off the clock, on any thread.
  std::function<absl::Status(const Request&, const Reply&)> verify;
  std::function<bool()> interrupted = [] { return false; };
  std::function<void(std::string_view)> log = [](std::string_view) {};

  // Returns once every request that it sent has finished.
  Measurement Run(const Load& load) const;
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_DRIVER_H_

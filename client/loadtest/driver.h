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

// Sends the requests of `traffic` through `client`, and gives each outcome to
// `recorder`. Those three must outlive it. Call Run() for one load at a time.
struct Driver {
  Client& client;
  const Traffic& traffic;
  Recorder& recorder;
  Request envelope;  // The request, without its queries.

  // Optional. Checks a reply, on any thread, after its latency is measured.
  std::function<absl::Status(const Request&, const Reply&)> verify;
  std::function<bool()> interrupted = [] { return false; };
  std::function<void(std::string_view)> log = [](std::string_view) {};

  // Returns once every request that it sent has finished.
  Measurement Run(const Load& load) const;
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_DRIVER_H_

// The flags that several programs have, so that they mean the same in each.
// Each function lists its flags under a heading of their own.

#ifndef ROWCALL_FLAGS_SHARED_FLAGS_H_
#define ROWCALL_FLAGS_SHARED_FLAGS_H_

#include <string>
#include <vector>

#include "flags/command_line.h"
#include "flags/table_flags.h"
#include "flags/values.h"
#include "rowcall/credentials.h"
#include "rowcall/description.h"

namespace rowcall::flags {

inline constexpr const char* kDefaultAddress = "127.0.0.1:7400";

// "mod" or "div", for a Strategy or an optional one.
template <typename T>
Value StrategyChoice(T* target) {
  return Choice(target, {{"mod", Strategy::kMod}, {"div", Strategy::kDiv}});
}

// "auto" or "grpc", for a Router::TransportMode.
template <typename T>
Value TransportChoice(T* target) {
  return Choice(target, {{"auto", T::kAuto}, {"grpc", T::kGrpc}});
}

// --tls-ca, --tls-cert, --tls-key, --tls-server-name and --token-file.
void AddCredentialFlags(CommandLine& line, Credentials* credentials);

// --target, which defaults to kDefaultAddress, and the credential flags.
void AddTargetFlags(CommandLine& line, std::vector<std::string>* targets,
                    Credentials* credentials);

// --max-ids and --max-reply-bytes, under the current heading.
void AddLimitFlags(CommandLine& line, Limits* limits);

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_SHARED_FLAGS_H_

// The flags that several programs have, so that they mean the same in each.
// Each function lists its flags under a heading of their own.

#ifndef ROWCALL_FLAGS_SHARED_FLAGS_H_
#define ROWCALL_FLAGS_SHARED_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/formats/source.h"
#include "flags/command_line.h"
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

// --table, --keys and the flags that say how to read their files.
void AddTableFlags(CommandLine& line, TableFlags* tables);

// SOURCE: the table flags and --repository.
void AddSourceFlags(CommandLine& line, TableFlags* tables,
                    std::string* repository);

// A usage error for both kinds of SOURCE, or for table flags with no --table.
// No SOURCE at all is OK.
absl::Status CheckSource(const TableFlags& tables,
                         const std::string& repository);

// --tls-ca, --tls-cert, --tls-key, --tls-server-name and --token-file.
void AddCredentialFlags(CommandLine& line, Credentials* credentials);

// --target, which defaults to kDefaultAddress, and the credential flags.
void AddTargetFlags(CommandLine& line, std::vector<std::string>* targets,
                    Credentials* credentials);

// --max-ids and --max-reply-bytes, under the current heading.
void AddLimitFlags(CommandLine& line, Limits* limits);

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_SHARED_FLAGS_H_

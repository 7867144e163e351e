// Writes the reply to a request of one query to stdout.

#ifndef ROWCALL_CLIENT_CLI_PRINT_REPLY_H_
#define ROWCALL_CLIENT_CLI_PRINT_REPLY_H_

#include "rowcall/lookup.h"

namespace rowcall::cli {

// A heading, then a line for each run of the last axis.
void PrintReply(const Query& query, const Reply& reply);

// One line of JSON, whose numbers read as doubles are the exact values.
void PrintReplyAsJson(const Reply& reply);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_PRINT_REPLY_H_

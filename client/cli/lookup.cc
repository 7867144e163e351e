// rowcall lookup: one query, from a cluster or from files.

#include "client/cli/client_flags.h"
#include "client/cli/commands.h"
#include "client/cli/print_reply.h"
#include "client/cli/query_flags.h"
#include "core/base/status.h"

namespace rowcall::cli {

absl::Status RunLookup(flags::CommandLine& line) {
  Request request;
  bool json = false;
  line.Add("--json", &json, "Print the reply as JSON");
  line.Add("--model", "NAME", flags::Text(&request.model),
           "Needless where there is only one");
  line.Add("--version", "N", flags::Integer(&request.version),
           "Read exactly this version");
  line.Add("--min-version", "N", flags::Integer(&request.min_version),
           "Fail if an older version is being served");
  line.Add("--allow-partial", &request.allow_partial,
           "Answer even if shards fail, and mark their ids as unavailable");
  QueryFlags query_flags(line);
  ClientFlags client_flags(line);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const Query query, query_flags.Build());
  request.queries = {query};
  request.timeout = client_flags.timeout();
  ASSIGN_OR_RETURN(const auto client, client_flags.Open());
  ASSIGN_OR_RETURN(const Reply reply, client->Lookup(request));
  if (json) {
    PrintReplyAsJson(reply);
  } else {
    PrintReply(query, reply);
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli

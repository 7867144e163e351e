#include "flags/shared_flags.h"

#include "flags/program.h"

namespace rowcall::flags {

void AddTableFlags(CommandLine& line, TableFlags* tables) {
  line.Group("Source");
  line.Add("--table", "NAME=FILE[:TENSOR]", Texts(&tables->tables),
           "A table; repeatable. Commas separate the files of a table that "
           "was saved in parts");
  line.Add("--keys", "NAME=FILE[:TENSOR]", Texts(&tables->keys),
           "The table's keys, one for each row: an integer array or lines of "
           "text");
  line.Add("--packed", "NAME=q8|q4", Texts(&tables->packed),
           "The table holds rows that PyTorch has quantised");
  line.Add("--parts-strategy", "mod|div",
           StrategyChoice(&tables->parts_strategy),
           "How the rows of tables in parts were split");
  line.Add("--header-lines", "NAME=COUNT", Texts(&tables->header_lines),
           "How many lines come before a text file's rows");
  line.Add("--delimiter", "NAME=WHICH", Texts(&tables->delimiters),
           "What separates its cells: comma, semicolon, tab, pipe or space");
  line.Add("--key-column", "NAME=COLUMN|none", Texts(&tables->key_columns),
           "Which of its columns has the keys");
  line.Add("--key-type", "NAME=integer|string", Texts(&tables->key_types),
           "What its keys are");
}

void AddSourceFlags(CommandLine& line, TableFlags* tables,
                    std::string* repository) {
  AddTableFlags(line, tables);
  line.Add("--repository", "DIR", Text(repository),
           "The models that `rowcall publish` wrote there");
}

absl::Status CheckSource(const TableFlags& tables,
                         const std::string& repository) {
  if (!tables.tables.empty() && !repository.empty()) {
    return UsageError("give --table or --repository, not both");
  }
  if (!tables.tables.empty()) return absl::OkStatus();
  for (const auto& [flag, absent] :
       {std::pair{"--keys", tables.keys.empty()},
        {"--packed", tables.packed.empty()},
        {"--parts-strategy", !tables.parts_strategy.has_value()},
        {"--header-lines", tables.header_lines.empty()},
        {"--delimiter", tables.delimiters.empty()},
        {"--key-column", tables.key_columns.empty()},
        {"--key-type", tables.key_types.empty()}}) {
    if (!absent) return UsageError("{} needs a --table", flag);
  }
  return absl::OkStatus();
}

void AddCredentialFlags(CommandLine& line, Credentials* credentials) {
  line.Group("Credentials");
  line.Add("--tls-ca", "FILE", Text(&credentials->tls_ca_file),
           "Use TLS, and trust the servers that these certificates sign");
  line.Add("--tls-cert", "FILE", Text(&credentials->tls_cert_file),
           "The certificate to present");
  line.Add("--tls-key", "FILE", Text(&credentials->tls_key_file),
           "Its private key");
  line.Add("--tls-server-name", "NAME", Text(&credentials->tls_server_name),
           "The name to expect in servers' certificates, if not their host");
  line.Add("--token-file", "FILE", Text(&credentials->token_file),
           "Send its first line as a bearer token");
}

void AddTargetFlags(CommandLine& line, std::vector<std::string>* targets,
                    Credentials* credentials) {
  *targets = {kDefaultAddress};
  line.Group("Cluster");
  line.Add("--target", "HOST:PORT,...", Addresses(targets),
           "The servers to ask");
  AddCredentialFlags(line, credentials);
}

void AddLimitFlags(CommandLine& line, Limits* limits) {
  line.Add("--max-ids", "N", Integer(&limits->max_ids, 1),
           "The most ids, and the most bags, in one request");
  line.Add("--max-reply-bytes", "SIZE", Size(&limits->max_reply_bytes, 1),
           "The most bytes of values in one reply");
}

}  // namespace rowcall::flags

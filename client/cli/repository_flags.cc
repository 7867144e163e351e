#include "client/cli/repository_flags.h"

#include "core/repository/validate.h"

namespace rowcall::cli {

void AddRepositoryFlags(flags::CommandLine& line, RepositoryFlags* flags) {
  std::string* model = &flags->path.model;
  const auto set_model = [model](std::string_view text) {
    *model = text;
    return CheckModelName(text);
  };
  line.Add("DIR", flags::Text(&flags->path.repository), "The repository");
  line.Add("--model", "NAME", {set_model, *model},
           model->empty() ? "Only this model" : "Which of its models");
  line.Add("--json", &flags->json, "Print the result as JSON");
}

}  // namespace rowcall::cli

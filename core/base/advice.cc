#include "core/base/advice.h"

#include "fmt/core.h"

namespace rowcall {
namespace {

constinit Wording process_wording;

}  // namespace

void SetWording(const Wording& wording) { process_wording = wording; }

std::string Advise(std::string_view Wording::* advice, std::string_view table,
                   int64_t line) {
  return fmt::format(fmt::runtime(process_wording.*advice),
                     fmt::arg("table", table), fmt::arg("line", line),
                     fmt::arg("above", line - 1));
}

}  // namespace rowcall

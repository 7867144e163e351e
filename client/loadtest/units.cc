#include "client/loadtest/units.h"

#include <array>
#include <string_view>

#include "fmt/core.h"

namespace rowcall::loadtest {
namespace {

// Each unit is a thousand times the one before.
std::string WithUnit(double value,
                     const std::array<std::string_view, 3>& units) {
  for (const std::string_view unit : units) {
    if (value < 999.5) return fmt::format("{:.3g}{}", value, unit);
    value /= 1000;
  }
  return fmt::format("{:.0f}{}", value * 1000, units.back());
}

}  // namespace

std::string FormatRate(double rate) { return WithUnit(rate, {"", "k", "M"}); }

std::string FormatLatency(double microseconds) {
  return WithUnit(microseconds, {" us", " ms", " s"});
}

}  // namespace rowcall::loadtest

// Measured values for people to read, to three digits.

#ifndef ROWCALL_CLIENT_LOADTEST_UNITS_H_
#define ROWCALL_CLIENT_LOADTEST_UNITS_H_

#include <string>

namespace rowcall::loadtest {

// "950", "12.3k", "4.56M".
std::string FormatRate(double rate);

// "87.5 us", "1.2 ms", "3 s".
std::string FormatLatency(double microseconds);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_UNITS_H_

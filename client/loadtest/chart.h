// Charts as inline SVG. The page's style sheet styles their CSS classes.

#ifndef ROWCALL_CLIENT_LOADTEST_CHART_H_
#define ROWCALL_CLIENT_LOADTEST_CHART_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rowcall::loadtest {

// `text` as HTML that shows exactly that text, in an element or an attribute.
std::string EscapeHtml(std::string_view text);

struct Axis {
  std::string title;
  std::function<std::string(double)> format;
  bool logarithmic = false;
  double step = 0;  // Between ticks, on a linear axis; 0 picks a round one.
};

struct Series {
  std::string name;
  std::string style;  // A CSS class.
  std::vector<std::pair<double, double>> points;
  bool joined = true;
};

struct Chart {
  Axis x;
  Axis y;
  std::vector<Series> series;
  std::optional<double> bound;  // A level to mark.

  // The picture and its legend.
  std::string ToHtml() const;
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_CHART_H_

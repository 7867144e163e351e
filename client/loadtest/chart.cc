#include "client/loadtest/chart.h"

#include <algorithm>
#include <cmath>

#include "fmt/core.h"

namespace rowcall::loadtest {
namespace {

// The plot's edges within a picture of 520 by 280.
constexpr double kLeft = 62;
constexpr double kRight = 496;
constexpr double kTop = 10;
constexpr double kBottom = 236;

// Maps an axis's values to pixels, between round ends that take them all in.
class Scale {
 public:
  Scale(const Axis& axis, std::vector<double> values, double from, double to)
      : logarithmic_(axis.logarithmic), from_(from), to_(to) {
    std::erase_if(values, [](double value) { return value <= 0; });
    if (values.empty()) values.push_back(1);
    const auto [least, most] = std::ranges::minmax(values);
    if (logarithmic_) {
      AddLogarithmicTicks(least, most);
    } else {
      const double step = axis.step > 0 ? axis.step : RoundUp(most / 5);
      for (int i = 0; i < 2 || ticks_.back() < most * 0.995; ++i) {
        ticks_.push_back(i * step);
      }
    }
  }

  const std::vector<double>& ticks() const { return ticks_; }

  double operator()(double value) const {
    const double low = ticks_.front();
    const double high = ticks_.back();
    const double part = logarithmic_ ? std::log(std::max(value, low) / low) /
                                           std::log(high / low)
                                     : value / high;
    return std::lerp(from_, to_, part);
  }

 private:
  // To 1, 2 or 5 times a power of ten.
  static double RoundUp(double value) {
    const double power = std::pow(10, std::floor(std::log10(value)));
    for (const double digit : {1, 2, 5}) {
      if (digit * power >= value) return digit * power;
    }
    return 10 * power;
  }

  void AddLogarithmicTicks(double least, double most) {
    const bool by_tens = most > 200 * least;
    const auto next = [&](double tick) {
      return by_tens ? tick * 10 : RoundUp(tick * 1.5);
    };
    double tick = std::pow(10, std::floor(std::log10(least)));
    while (next(tick) <= least) tick = next(tick);
    ticks_ = {tick};
    while (ticks_.size() < 2 || ticks_.back() < most) {
      ticks_.push_back(next(ticks_.back()));
    }
  }

  bool logarithmic_;
  double from_;
  double to_;
  std::vector<double> ticks_;
};

std::string Level(std::string_view style, double y) {
  return fmt::format(R"(<path class="{}" d="M{} {:.1f}H{}"/>)", style, kLeft, y,
                     kRight);
}

std::string Label(double x, double y, std::string_view anchor,
                  std::string_view text) {
  return fmt::format(
      R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
      EscapeHtml(text));
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  std::string html;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      html += fmt::format("&#{};", static_cast<int>(c));
    } else {
      html += c;
    }
  }
  return html;
}

std::string Chart::ToHtml() const {
  std::vector<double> xs;
  std::vector<double> ys = {bound.value_or(0)};
  for (const Series& line : series) {
    for (const auto& [at, value] : line.points) {
      xs.push_back(at);
      ys.push_back(value);
    }
  }
  const Scale across(x, xs, kLeft, kRight);
  const Scale up(y, ys, kBottom, kTop);

  std::string html = fmt::format(
      R"(<svg viewBox="0 0 520 280" role="img" aria-label="{} against {}">)",
      EscapeHtml(y.title), EscapeHtml(x.title));
  for (const double tick : up.ticks()) {
    html += Level("grid", up(tick));
    html += Label(kLeft - 8, up(tick) + 4, "end", y.format(tick));
  }
  for (const double tick : across.ticks()) {
    html += Label(across(tick), kBottom + 18, "middle", x.format(tick));
  }
  html += Label((kLeft + kRight) / 2, kBottom + 38, "middle", x.title);
  if (bound) html += Level("bound", up(*bound));

  std::string legend;
  for (const Series& line : series) {
    if (line.points.empty()) continue;
    std::string path;
    html += fmt::format(R"(<g class="{}">)", line.style);
    for (const auto& [at, value] : line.points) {
      path += fmt::format("{:.1f},{:.1f} ", across(at), up(value));
      if (line.joined && line.points.size() > 60) continue;
      html += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}: {}</title>)"
          "</circle>",
          across(at), up(value), EscapeHtml(x.format(at)),
          EscapeHtml(y.format(value)));
    }
    if (line.joined) html += fmt::format(R"(<polyline points="{}"/>)", path);
    html += "</g>";
    legend += fmt::format(R"(<span><b class="{}">&#9679;</b> {}</span>)",
                          line.style, EscapeHtml(line.name));
  }
  if (bound) {
    legend += fmt::format(R"(<span><b class="bad">- -</b> bound of {}</span>)",
                          EscapeHtml(y.format(*bound)));
  }
  return fmt::format(R"({}</svg><p class="legend">{}</p>)", html, legend);
}

}  // namespace rowcall::loadtest

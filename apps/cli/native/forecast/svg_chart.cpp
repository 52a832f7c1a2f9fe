#include <algorithm>
#include <cmath>

#include "chart.h"
#include "console.h"
#include "encoding.h"

namespace trtmc::cli {
namespace {

constexpr double kWidth = 960;
constexpr double kHeight = 400;  // of each chart
constexpr double kLeft = 96;
constexpr double kRight = kWidth - 140;
constexpr double kTop = 44;
constexpr double kBottom = kHeight - 44;
constexpr std::string_view kHistoryStyle = R"( stroke="#1f2933" stroke-width="1.6")";
constexpr std::string_view kMiddleStyle = R"( stroke="#c2410c" stroke-width="2")";

std::string escaped(std::string_view text) {
  std::string result;
  // A file's name need not be UTF-8.
  for (const char letter : excerpt(text.substr(0, utf8_prefix(text)), 90)) {
    result += letter == '&'   ? "&amp;"
              : letter == '<' ? "&lt;"
              : letter == '>' ? "&gt;"
                              : std::string(1, letter);
  }
  return result;
}

std::string label(double x, double y, std::string_view style, std::string_view text) {
  return join("<text x=\"", x, "\" y=\"", y, "\"", style, ">", escaped(text), "</text>\n");
}

std::string path(std::string_view commands, std::string_view style) {
  return join("<path d=\"", commands, "\"", style, "/>\n");
}

double x_of(const Chart& chart, double step) {
  return std::lerp(kLeft, kRight, chart.across(step));
}
double y_of(const Chart& chart, double value) {
  return std::lerp(kTop, kBottom, chart.down(value));
}

std::string point(const Chart& chart, double step, double value) {
  return join(x_of(chart, step), ",", y_of(chart, value));
}

// A missing value breaks the line, and a value on its own is a dot.
std::string line(const Chart& chart, std::span<const double> values, int first_step) {
  std::string commands;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) continue;
    const std::string at = point(chart, first_step + static_cast<double>(i), values[i]);
    commands += i == 0 || std::isnan(values[i - 1]) ? join("M", at, "h0") : "L" + at;
  }
  return commands;
}

// A single step would have no width, so a band starts half a step early.
std::string outline(const Chart& chart, const Chart::Band& band) {
  std::string commands = "M" + point(chart, 0.5, band.high[0]);
  for (int step = 1; step <= chart.last_step; ++step)
    commands += "L" + point(chart, step, band.high[step - 1]);
  for (int step = chart.last_step; step >= 1; --step)
    commands += "L" + point(chart, step, band.low[step - 1]);
  return join(commands, "L", point(chart, 0.5, band.low[0]), "Z");
}

std::string band_style(std::size_t index, std::size_t count) {
  const double share =
      count > 1 ? static_cast<double>(index) / static_cast<double>(count - 1) : 0.2;
  const auto mix = [&](double light, double dark) {
    return std::lround(std::lerp(light, dark, share));
  };
  return join(" fill=\"rgb(", mix(219, 96), ",", mix(234, 155), ",", mix(254, 235), ")\"");
}

std::string axes(const Chart& chart) {
  std::string svg;
  for (const auto& [at, text] : chart.values) {
    svg += path(join("M", kLeft, ",", y_of(chart, at), "H", kRight), R"( stroke="#e4e7eb")");
    svg += label(kLeft - 8, y_of(chart, at) + 4, R"( text-anchor="end")", text);
  }
  double free_from = 0;
  for (const auto& [at, text] : chart.steps) {
    const double half = 3.8 * static_cast<double>(character_count(text)) + 4;
    if (x_of(chart, at) - half < free_from) continue;
    free_from = x_of(chart, at) + half;
    svg += path(join("M", x_of(chart, at), ",", kBottom, "v5"), R"( stroke="#52606d")");
    svg += label(x_of(chart, at), kBottom + 20, R"( text-anchor="middle")", text);
  }
  svg += path(join("M", kLeft, ",", kTop, "V", kBottom, "H", kRight),
              R"( fill="none" stroke="#52606d")");
  return svg + path(join("M", x_of(chart, 0), ",", kTop, "V", kBottom),
                    R"( stroke="#9aa5b1" stroke-dasharray="4 4")");
}

std::string drawing(const Chart& chart) {
  std::string svg =
      label(kLeft, kTop - 16, R"( font-size="15" font-weight="bold")", chart.title) + axes(chart);
  double y = kTop;
  const auto add = [&](const std::string& commands, std::string_view key, const std::string& style,
                       std::string_view name) {
    svg += path(commands, style);
    if (y > kBottom) return;
    svg +=
        path(join("M", kRight + 16, ",", y + 6, key), style) + label(kRight + 44, y + 10, "", name);
    y += 20;
  };
  constexpr std::string_view kLine =
      R"( fill="none" stroke-linejoin="round" stroke-linecap="round")";
  add(line(chart, chart.history, chart.first_step), "h20", join(kLine, kHistoryStyle), "history");
  for (std::size_t i = 0; i < chart.bands.size(); ++i) {
    add(outline(chart, chart.bands[i]), "m0,-6h20v12h-20Z", band_style(i, chart.bands.size()),
        chart.bands[i].label);
  }
  if (!chart.middle.empty())
    add(line(chart, chart.middle, 1), "h20", join(kLine, kMiddleStyle), chart.middle_label);
  return svg;
}

}  // namespace

std::string draw_in_svg(std::span<const Chart> charts) {
  const double height = kHeight * static_cast<double>(charts.size());
  std::string svg = join(R"(<svg xmlns="http://www.w3.org/2000/svg" width=")", kWidth,
                         R"(" height=")", height, R"(" viewBox="0 0 )", kWidth, " ", height,
                         R"(" font-family="sans-serif" font-size="12" fill="#1f2933">)", "\n",
                         R"(<rect width="100%" height="100%" fill="white"/>)", "\n");
  for (std::size_t i = 0; i < charts.size(); ++i) {
    svg += join("<g transform=\"translate(0 ", kHeight * static_cast<double>(i), ")\">\n",
                drawing(charts[i]), "</g>\n");
  }
  return svg + "</svg>\n";
}

}  // namespace trtmc::cli

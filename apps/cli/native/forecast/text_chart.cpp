#include <algorithm>
#include <array>
#include <cmath>

#include "chart.h"
#include "console.h"
#include "encoding.h"

namespace trtmc::cli {
namespace {

constexpr int kRows = 16;
constexpr std::array<std::string_view, 2> kShades{"░", "▒"};
constexpr std::string_view kMiddle = "●";

// The history is drawn in Braille, whose characters have 2 x 4 dots.
class Canvas {
 public:
  Canvas(const Chart& chart, int columns)
      : chart_(chart), columns_(columns), cells_(kRows, std::vector<Cell>(columns)) {}

  int row_of(double value) const { return dot_y(value) / 4; }
  int column_of(double step) const { return dot_x(step) / 2; }

  void line(double step, double from, double to, double width) {
    const int x = dot_x(step);
    const int y = dot_y(from);
    const int across = dot_x(step + width) - x;
    const int down = dot_y(to) - y;
    const int count = std::max({across, std::abs(down), 1});
    for (int i = 0; i <= count; ++i) dot(x + across * i / count, y + down * i / count);
  }

  /// Over the forecast's columns, between two paths.
  void fill(const std::vector<double>& low, const std::vector<double>& high,
            std::string_view mark) {
    const int first = std::min(column_of(0) + 1, columns_ - 1);
    for (int column = first; column < columns_; ++column) {
      const std::size_t step = (2 * (column - first) + 1) * low.size() / (2UL * (columns_ - first));
      const auto [top, bottom] = std::minmax({row_of(high[step]), row_of(low[step])});
      for (int row = top; row <= bottom; ++row) cells_[row][column].mark = mark;
    }
  }

  std::string text(int row) const {
    std::string line;
    for (const auto& [dots, mark] : cells_[row]) {
      if (dots == 0) {
        line += mark;
      } else {  // U+2800 and its dots, in UTF-8
        line += {'\xE2', static_cast<char>(0xA0 | dots >> 6U),
                 static_cast<char>(0x80 | (dots & 0x3FU))};
      }
    }
    return line.substr(0, line.find_last_not_of(' ') + 1);
  }

 private:
  struct Cell {
    unsigned dots = 0;
    std::string_view mark = " ";
  };

  static int scaled(double share, int count) {
    return static_cast<int>(std::lround(std::clamp(share, 0.0, 1.0) * (count - 1)));
  }
  int dot_x(double step) const { return scaled(chart_.across(step), columns_ * 2); }
  int dot_y(double value) const { return scaled(chart_.down(value), kRows * 4); }
  void dot(int x, int y) {
    constexpr std::array<unsigned, 8> kBits{0x01, 0x08, 0x02, 0x10, 0x04, 0x20, 0x40, 0x80};
    cells_[y / 4][x / 2].dots |= kBits.at(y % 4 * 2 + x % 2);
  }

  const Chart& chart_;
  int columns_;
  std::vector<std::vector<Cell>> cells_;
};

// The line with its ticks, and the labels that fit below them.
std::string time_axis(const Chart& chart, const Canvas& canvas, std::size_t margin,
                      std::size_t columns) {
  std::vector<bool> ticks(columns);
  std::string labels;
  for (const auto& [at, label] : chart.steps) {
    const std::size_t column = canvas.column_of(at);
    const std::size_t size = character_count(label);
    const std::size_t used = character_count(labels);
    const std::size_t end = std::min(margin + 1 + column + (size + 1) / 2, margin + 1 + columns);
    if (end < size + (used > 0 ? used + 2 : 0)) continue;
    ticks[column] = true;
    labels.append(end - size - used, ' ').append(label);
  }
  std::string line = std::string(margin, ' ') + "└";
  for (const bool tick : ticks) line += tick ? "┬" : "─";
  return join(line, "\n", labels, "\n");
}

}  // namespace

std::string draw_in_text(const Chart& chart, std::size_t width) {
  std::size_t margin = 0;
  for (const Chart::Tick& tick : chart.values) margin = std::max(margin, tick.label.size() + 1);
  const std::size_t columns = std::clamp<std::size_t>(width, margin + 22, 160) - margin - 2;
  Canvas canvas(chart, static_cast<int>(columns));

  const auto& past = chart.history;
  for (std::size_t i = 0; i < past.size(); ++i) {
    const bool joins = i + 1 < past.size() && !std::isnan(past[i + 1]);
    if (std::isnan(past[i])) continue;
    canvas.line(chart.first_step + static_cast<double>(i), past[i], past[joins ? i + 1 : i],
                joins ? 1 : 0);
  }
  // Text has too few shades for every band.
  std::string legend = "⠤⠤ history";
  for (std::size_t i = 0; i < std::min(chart.bands.size(), kShades.size()); ++i) {
    const Chart::Band& band = chart.bands[i * chart.bands.size() / 2];
    canvas.fill(band.low, band.high, kShades.at(i));
    legend += join("   ", kShades.at(i), " ", band.label);
  }
  if (!chart.middle.empty()) {
    canvas.fill(chart.middle, chart.middle, kMiddle);
    legend += join("   ", kMiddle, " ", chart.middle_label);
  }

  std::string text = join(std::string(margin + 1, ' '), excerpt(chart.title, columns - 3), "\n");
  for (int row = 0; row < kRows; ++row) {
    const auto tick =
        std::ranges::find(chart.values, row, [&](const auto& it) { return canvas.row_of(it.at); });
    const std::string label = tick == chart.values.end() ? "" : tick->label + " ";
    text += join(std::string(margin - label.size(), ' '), label, label.empty() ? "│" : "┤",
                 canvas.text(row), "\n");
  }
  return join(text, time_axis(chart, canvas, margin, columns), std::string(margin + 1, ' '), legend,
              "\n");
}

}  // namespace trtmc::cli

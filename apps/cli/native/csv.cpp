#include "csv.h"

#include <algorithm>

#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kSampledLines = 200;

// Commas come last, since they also stand in numbers and in prose.
char find_delimiter(const std::deque<std::string>& lines) {
  for (const char candidate : {'\t', ';', '|'}) {
    std::size_t rows = 0;
    std::size_t split = 0;
    bool quoted = false;
    bool found = false;
    for (const std::string& line : lines) {
      for (const char letter : trimmed(line)) {
        if (letter == '"') quoted = !quoted;
        found = found || (letter == candidate && !quoted);
      }
      if (quoted || trimmed(line).empty() || line.starts_with('#')) continue;
      // A row whose first or last cell is empty, in a file that other rows show to have tabs.
      found = found || (split > 0 && line.find(candidate) != std::string::npos);
      ++rows;
      split += found ? 1 : 0;
      found = false;
    }
    if (split * 2 > rows) return candidate;
  }
  return ',';
}

}  // namespace

CsvReader::CsvReader(FileReader& file, bool any_encoding)
    : file_(file), any_encoding_(any_encoding) {
  while (ahead_.size() < kSampledLines) {
    auto line = read_line();
    if (!line) break;
    ahead_.push_back(std::move(*line));
  }
  // Excel's way of stating it.
  if (!ahead_.empty() && ahead_[0].size() == 5 && ahead_[0].starts_with("sep=")) {
    delimiter_ = ahead_[0].back();
    next_line();
  } else {
    delimiter_ = find_delimiter(ahead_);
  }
}

std::optional<std::string> CsvReader::read_line() {
  auto line = file_.line();
  if (line && any_encoding_ && utf8_prefix(*line) < line->size()) return from_windows_1252(*line);
  return line;
}

std::optional<std::string> CsvReader::next_line() {
  ++line_;
  if (ahead_.empty()) return read_line();
  std::string line = std::move(ahead_.front());
  ahead_.pop_front();
  return line;
}

std::optional<CsvRow> CsvReader::next() {
  auto line = next_line();
  if (!line) return {};
  CsvRow row{.line = line_, .cells = {""}, .text = *line};
  for (bool quoted = false;;) {
    for (std::size_t i = 0; i < line->size(); ++i) {
      const char letter = (*line)[i];
      std::string& cell = row.cells.back();
      if (letter == '"' && quoted && (*line)[i + 1] == '"') {
        cell += (*line)[i++];
      } else if (letter == '"' && (quoted || trimmed(cell).empty())) {
        if (!quoted) cell.clear();
        quoted = !quoted;
      } else if (letter == delimiter_ && !quoted) {
        row.cells.emplace_back();
      } else {
        cell += letter;
      }
    }
    if (!quoted) return row;
    row.cells.back() += '\n';
    line = next_line();
    if (!line || row.cells.back().size() > kLargestText) {
      fail("a quote on line ", row.line, " of ", file_.name(), " is never closed; close it");
    }
  }
}

bool is_blank(const CsvRow& row) {
  return std::ranges::all_of(row.cells, [](const auto& cell) { return trimmed(cell).empty(); });
}

}  // namespace trtmc::cli

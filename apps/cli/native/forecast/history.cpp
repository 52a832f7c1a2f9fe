#include "history.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "console.h"
#include "encoding.h"
#include "numbers.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

bool names_time(const Column& column) {
  return is_among(lowered(column.name),
                  "date time datetime timestamp year quarter month week day hour period step t ds "
                  "datum zeit jahr monat");
}

bool names_index(const Column& column) {
  const std::string name = lowered(column.name);
  return name.empty() || is_among(name, "index id item_id row #") || name.starts_with("unnamed:");
}

std::optional<std::vector<Moment>> parse_dates(const std::vector<std::string>& cells,
                                               DateOrder order) {
  std::vector<Moment> moments;
  for (const std::string& cell : cells) {
    const auto moment = parse_date(cell, order);
    if (!moment) return {};
    moments.push_back(*moment);
  }
  return moments;
}

bool counts_down(const std::vector<CsvRow>& rows) {
  const auto first = [](const CsvRow& row) { return parse_number(row.cells[0], '.').value_or(0); };
  return std::ranges::adjacent_find(rows, std::less_equal(), first) == rows.end();
}

}  // namespace

Histories::Histories(Table table, std::optional<char> mark)
    : table_(std::move(table)), mark_(mark) {
  timeline_.rows.resize(table_.rows.size());
  std::iota(timeline_.rows.begin(), timeline_.rows.end(), 0);
  if (table_.columns.size() > 1) order_rows();
}

std::vector<std::string> Histories::take_notes() { return std::exchange(table_.notes, {}); }

// ---------------------------------------------------------------------------- the order of rows

void Histories::order_rows() {
  const auto& columns = table_.columns;
  const auto dates = std::ranges::find(columns, CellType::kDate, &Column::type);
  if (dates != columns.end()) return order_by_dates(dates - columns.begin());
  const auto named = std::ranges::find_if(columns, names_time);
  const std::size_t index = named == columns.end() ? 0 : named - columns.begin();
  const std::string& sample = table_.rows[0].cells[index];
  if (columns[index].type == CellType::kText) {
    table_.notes.push_back(join("'", excerpt(sample, 40), "' in column ", table_.column_name(index),
                                " is not a date, so the first row is taken as the oldest"));
  } else if (named != columns.end() && columns[index].type == CellType::kNumber) {
    const auto is_packed = [&](const CsvRow& row) {  // as in 20240131
      return row.cells[index].find('.') == std::string::npos && is_date(row.cells[index]);
    };
    std::ranges::all_of(table_.rows, is_packed) ? order_by_dates(index) : order_by_numbers(index);
  } else if (counts_down(table_.rows)) {
    table_.notes.push_back(join("column ", table_.column_name(0),
                                " counts down, yet the first row is taken as ",
                                "the oldest; if it is the time, call it time"));
  }
}

void Histories::order_by_dates(std::size_t column) {
  const bool has_clock =
      column + 1 < table_.columns.size() && is_time_of_day(table_.rows[0].cells[column + 1]);
  std::vector<std::string> cells;
  for (const CsvRow& row : table_.rows) {
    cells.push_back(has_clock ? join(row.cells[column], " ", row.cells[column + 1])
                              : row.cells[column]);
    if (is_date(cells.back())) continue;
    fail(table_.place(row), " has '", excerpt(cells.back(), 40), "' in column ",
         table_.column_name(column), "; expected a date such as 2024-01-31");
  }
  // 01/02/2024 is read in the order that spaces the rows most evenly.
  std::vector<std::vector<Moment>> readings;
  std::vector<Timeline> lines;
  for (const DateOrder order : kDateOrders) {
    auto moments = parse_dates(cells, order);
    if (!moments || std::ranges::find(readings, *moments) != readings.end()) continue;
    lines.push_back(timeline_of(*moments));
    readings.push_back(std::move(*moments));
  }
  const auto gaps = [](const Timeline& line) { return line.gaps.size(); };
  std::ranges::stable_sort(lines, {}, gaps);
  const bool ties = lines.size() > 1 && gaps(lines[0]) == gaps(lines[1]);
  if (lines.empty() || (ties && lines[0].rows != lines[1].rows)) {
    fail("the dates in ", table_.name, ", such as '", cells[0],
         "', do not show whether the day or the month comes first; write them as 2024-01-31");
  }
  if (ties) lines[0].at = {};
  adopt(std::move(lines[0]), column);
}

// Such a column may also count up to 12 and start again, or stand still for a year.
void Histories::order_by_numbers(std::size_t column) {
  time_column_ = column;
  std::vector<double> times;
  for (const CsvRow& row : table_.rows) {
    const std::string& cell = row.cells[column];
    const auto time = parse_number(cell, '.') ? parse_number(cell, '.') : parse_number(cell, ',');
    if (!time) {
      fail(table_.place(row), " has '", excerpt(cell, 40), "' in column ",
           table_.column_name(column), "; expected a number");
    }
    times.push_back(*time);
  }
  const bool rises = std::ranges::is_sorted(times);
  const bool falls = !rises && std::ranges::is_sorted(times, std::greater());
  const bool repeats = std::ranges::adjacent_find(times) != times.end();
  const auto is_whole = [](double time) {
    return time == std::trunc(time) && std::abs(time) < 1e15;
  };
  if (falls && repeats) {
    fail("column ", table_.column_name(column), " of ", table_.name,
         " falls, and does not order every row; sort the rows, the oldest first");
  } else if (!rises && !falls) {
    table_.notes.push_back(
        join("column ", table_.column_name(column),
             " does not rise steadily, so the first row is taken as the oldest"));
  } else if (!repeats && std::ranges::all_of(times, is_whole)) {
    adopt(timeline_of(std::vector<std::int64_t>(times.begin(), times.end())), column);
  } else if (falls) {
    std::ranges::reverse(timeline_.rows);
  }
}

void Histories::adopt(Timeline timeline, std::size_t column) {
  timeline_ = std::move(timeline);
  time_column_ = column;
  const auto row_at = [&](std::size_t place) -> const CsvRow& {
    return table_.rows[timeline_.rows[place]];
  };
  if (!timeline_.repeats.empty()) {
    const std::size_t place = timeline_.repeats[0];
    fail("lines ", row_at(place - 1).line, " and ", row_at(place).line, " of ", table_.name,
         " are both for ", row_at(place).cells[column],
         "; expected one row for each time, and a column for each series");
  }
  if (!timeline_.gaps.empty()) {
    const std::size_t place = timeline_.gaps[0];
    table_.notes.push_back(
        join("the times have ", counted(timeline_.gaps.size(), "uneven step"), ", first from ",
             row_at(place - 1).cells[column], " to ", row_at(place).cells[column],
             ", and are read as evenly spaced; add a row with NA for each missing time"));
  }
}

// ---------------------------------------------------------------------------- values

std::string Histories::names(const std::vector<std::size_t>& columns) const {
  std::string text;
  for (const std::size_t i : columns) text += join(text.empty() ? "" : ", ", table_.column_name(i));
  return excerpt(text, 300);
}

std::size_t Histories::find_column(const std::string& name) const {
  std::vector<std::size_t> all(table_.columns.size());
  std::iota(all.begin(), all.end(), 0);
  for (const bool exact : {true, false}) {
    std::vector<std::size_t> found = all;
    std::erase_if(found, [&](std::size_t i) {
      const std::string& own = table_.columns[i].name;
      return exact ? own != name : lowered(own) != lowered(trimmed(name));
    });
    if (found.size() == 1) return found[0];
    if (found.empty()) continue;
    fail(table_.name, " has ", found.size(), " columns called '", name,
         "'; give a number, as in --column ", found[0] + 1);
  }
  for (const std::size_t i : all) {
    if (std::to_string(i + 1) == name) return i;
  }
  fail(table_.name, " has no column '", name, "'; ",
       table_.has_header ? "it has " : "it has no header, so give one of ", names(all));
}

std::size_t Histories::only_column() const {
  std::vector<std::size_t> numeric;
  for (std::size_t i = 0; i < table_.columns.size(); ++i) {
    if (table_.columns[i].type == CellType::kNumber && i != time_column_) numeric.push_back(i);
  }
  std::vector<std::size_t> values = numeric;
  std::erase_if(values, [&](std::size_t i) {
    return table_.has_header && (names_time(table_.columns[i]) || names_index(table_.columns[i]));
  });
  // A column of values that is mostly damaged must not leave the choice to an index.
  const bool has_text = std::ranges::count(table_.columns, CellType::kText, &Column::type) > 0;
  if (values.empty() && !has_text) values = std::move(numeric);
  if (values.size() == 1) return values[0];
  if (values.empty()) fail(table_.name, " has no column of values; choose one with --column");
  const bool may_be_decimals =
      !table_.has_header && table_.delimiter == ',' && table_.columns.size() == 2;
  fail(table_.name, " has numbers in the columns ", names(values), "; choose with --column",
       may_be_decimals ? ", or add --decimal , if each line is one number" : "");
}

std::optional<char> Histories::evident_mark(std::size_t column) const {
  for (const CsvRow& row : table_.rows) {
    const bool with_point = parse_number(row.cells[column], '.').has_value();
    if (with_point != parse_number(row.cells[column], ',').has_value())
      return with_point ? '.' : ',';
  }
  return {};
}

char Histories::decimal_mark(std::size_t column) {
  if (const auto mark = mark_ ? mark_ : evident_mark(column)) return *mark;
  // What is left is whole numbers, and those such as 1,234 or 1.234.
  const auto row = std::ranges::find_if(table_.rows, [&](const CsvRow& it) {
    return parse_number(it.cells[column], '.') != parse_number(it.cells[column], ',');
  });
  if (row == table_.rows.end()) return '.';
  for (std::size_t other = 0; other < table_.columns.size(); ++other) {
    if (table_.columns[other].type != CellType::kNumber) continue;
    if (const auto mark = evident_mark(other)) return *mark;
  }
  const std::string& cell = row->cells[column];
  const bool has_point = cell.find('.') != std::string::npos;
  const auto is_hundreds = [&](const CsvRow& it) {
    return it.cells[column].size() == 3 &&
           it.cells[column].find_first_not_of("0123456789") == std::string::npos;
  };
  // Programs write a decimal point, unless semicolons show that the comma is taken. But 1.002 next
  // to 998 is likely a thousand.
  if (has_point && table_.delimiter != ';' && std::ranges::none_of(table_.rows, is_hundreds))
    return '.';
  if (has_point && table_.delimiter == ',') return '.';
  if (!has_point && (table_.delimiter == ',' || table_.delimiter == ';')) {
    const char mark = table_.delimiter == ';' ? ',' : '.';
    table_.notes.push_back(join("'", cell, "' on line ", row->line, " is read as ",
                                parse_number(cell, mark).value_or(0),
                                "; if that is wrong, add --decimal ", mark == ',' ? '.' : ','));
    return mark;
  }
  fail(table_.place(*row), " has '", cell,
       "', which may be thousands or a fraction; say which sign is the decimal ",
       "one with --decimal . or --decimal ,");
}

History Histories::column(const std::optional<std::string>& name) {
  const std::size_t column = name ? find_column(*name) : only_column();
  const char mark = decimal_mark(column);
  History history{.name = table_.column_name(column)};
  history.time_at = timeline_.at;
  std::optional<bool> in_percent;
  for (const std::size_t index : timeline_.rows) {
    const CsvRow& row = table_.rows[index];
    const std::string& cell = row.cells[column];
    if (is_missing(cell)) {
      history.values.push_back(std::numeric_limits<double>::quiet_NaN());
      continue;
    }
    const auto value = parse_number(cell, mark);
    const bool has_percent = cell.find('%') != std::string::npos;
    if (!value || std::exchange(in_percent, has_percent).value_or(has_percent) != has_percent) {
      fail(table_.place(row), " has '", excerpt(cell, 40), "' in column ", history.name,
           "; expected ",
           value ? "a percent sign on all values or on none"
                 : join("a number with a decimal ", mark == '.' ? "point" : "comma",
                        ", or NA for a missing one"));
    }
    history.values.push_back(*value);
  }
  return history;
}

}  // namespace trtmc::cli

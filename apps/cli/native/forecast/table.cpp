#include "table.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "console.h"
#include "dates.h"
#include "encoding.h"
#include "numbers.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

using Rows = std::vector<CsvRow>;

constexpr std::size_t kLargestTable = 1U << 30U;  // bytes in memory
constexpr std::size_t kCellOverhead = 32;
constexpr std::size_t kTypedRows = 2000;

CellType type_of(std::string_view cell) {
  if (is_missing(cell)) return CellType::kMissing;
  if (is_number(cell)) return CellType::kNumber;
  return is_date(cell) ? CellType::kDate : CellType::kText;
}

CellType type_at(const CsvRow& row, std::size_t column) {
  return column < row.cells.size() ? type_of(row.cells[column]) : CellType::kMissing;
}

bool is_value(CellType type) { return type == CellType::kNumber || type == CellType::kDate; }

// Up to its last cell that is not empty.
std::size_t extent(const CsvRow& row) {
  std::size_t size = row.cells.size();
  while (size > 0 && trimmed(row.cells[size - 1]).empty()) --size;
  return size;
}

// Empty lines are left out, but not "", which is how programs write one missing value.
Rows read_rows(CsvReader& csv, const std::string& name) {
  Rows rows;
  std::size_t bytes = 0;
  while (auto row = csv.next()) {
    const std::string_view text = trimmed(row->text);
    if ((is_blank(*row) && text != "\"\"") || text.starts_with("# ") || text == "#") continue;
    for (std::string& cell : row->cells) {
      cell = std::string(trimmed(cell));
      bytes += 2 * cell.size() + kCellOverhead;
    }
    if (bytes > kLargestTable) fail(name, " is too large a table; keep only its last rows");
    rows.push_back(std::move(*row));
  }
  return rows;
}

// Whether the commas are inside the numbers of one column, as in 1,5 or 1,234.5.
bool is_one_column(const Rows& rows, std::optional<char> mark) {
  const auto first = std::ranges::find_if(rows, is_number, &CsvRow::text);
  const std::span<const CsvRow> data(first, rows.end());
  const auto fits = [](const CsvRow& row) { return row.cells.size() == 1 || is_number(row.text); };
  if (data.empty() || !std::ranges::all_of(data, fits)) return false;
  if (first != rows.begin()) return first[-1].cells.size() == 1;
  const auto differs = [&](const CsvRow& row) { return row.cells.size() != first->cells.size(); };
  return mark == ',' || std::ranges::any_of(data, differs);
}

std::size_t usual_width(const Rows& rows) {
  std::map<std::size_t, std::size_t, std::greater<>> counts;
  for (const CsvRow& row : rows) ++counts[row.cells.size()];
  return std::ranges::max_element(counts, {}, [](const auto& it) { return it.second; })->first;
}

// From rows spread over the whole file.
std::vector<Column> typed_columns(std::span<const CsvRow> rows, std::size_t width) {
  std::vector<Column> columns(width);
  for (std::size_t column = 0; column < width; ++column) {
    std::array<std::size_t, 4> counts{};
    for (std::size_t i = 0; i < rows.size(); i += rows.size() / kTypedRows + 1) {
      const CellType type = type_at(rows[i], column);
      if (type != CellType::kMissing) ++counts.at(static_cast<std::size_t>(type));
    }
    columns[column].type = static_cast<CellType>(std::ranges::max_element(counts) - counts.begin());
  }
  return columns;
}

bool is_data(const CsvRow& row, const std::vector<Column>& columns) {
  std::size_t wanted = 0;
  std::size_t found = 0;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (!is_value(columns[i].type)) continue;
    const CellType type = type_at(row, i);
    if (type != columns[i].type && type != CellType::kMissing) return false;
    ++wanted;
    found += type == columns[i].type ? 1 : 0;
  }
  return found * 2 > wanted;
}

bool is_dated(const CsvRow& row, const std::vector<Column>& columns) {
  const auto dates = std::ranges::find(columns, CellType::kDate, &Column::type);
  return dates != columns.end() && type_at(row, dates - columns.begin()) == CellType::kDate;
}

// Of the rows above the data, the last with the most words.
std::optional<std::size_t> find_header(const Rows& rows, const std::vector<Column>& columns) {
  std::optional<std::size_t> header;
  std::size_t most = 1;
  for (std::size_t i = 0; i < rows.size() && !is_data(rows[i], columns); ++i) {
    const auto& cells = rows[i].cells;
    std::size_t words = std::ranges::count(cells, CellType::kText, type_of);
    if (i == 0 && cells.size() > 1 && cells[0].empty()) ++words;  // above a column of row labels
    if (words < most || is_dated(rows[i], columns)) continue;
    most = words;
    header = i;
  }
  return header;
}

bool is_total(const CsvRow& row, const Table& table) {
  if (is_dated(row, table.columns) || row.cells[0] == table.rows[0].cells[0]) return false;
  const std::string label = lowered(row.cells[0]);
  return label == "grand total" ||
         is_among(label.substr(0, label.find_first_of(" :")),
                  "total totals subtotal sum average mean gesamt summe totaal totale");
}

// Only a name can tell the header of one column from a damaged first value.
bool may_be_value(const std::string& cell) {
  constexpr std::string_view kFullWidth = "\xEF\xBC";  // how such digits start in UTF-8
  return cell.find_first_of("0123456789#") != std::string::npos || cell.starts_with(kFullWidth) ||
         is_among(lowered(cell), "inf -inf infinity -infinity error");
}

// Remarks and totals below the data.
void drop_footer(Table& table) {
  const auto dates = std::ranges::find(table.columns, CellType::kDate, &Column::type);
  const auto is_footer = [&](const CsvRow& row) {
    if (dates != table.columns.end()) {
      const std::size_t column = dates - table.columns.begin();
      // A mistyped date beside its value is an error, not a footer.
      const bool has_digits =
          column < row.cells.size() && row.cells[column].find_first_of("0123456789") == 0;
      if (type_at(row, column) == CellType::kDate || has_digits) return false;
      if (type_at(row, column) == CellType::kMissing && !is_total(row, table)) return true;
    }
    const bool is_remark =
        table.columns.size() > 1 && extent(row) == 1 && type_at(row, 0) == CellType::kText;
    return is_total(row, table) || is_remark;
  };
  while (!table.rows.empty() && is_footer(table.rows.back())) {
    table.notes.push_back(join("line ", table.rows.back().line, ", '",
                               excerpt(table.rows.back().text, 40),
                               "', is a footer and is left out"));
    table.rows.pop_back();
  }
}

// Takes the names from the header, and leaves the rows below it.
void apply_header(Table& table, std::size_t index) {
  const CsvRow header = table.rows[index];
  table.rows.erase(table.rows.begin(), table.rows.begin() + static_cast<std::ptrdiff_t>(index) + 1);
  if (header.cells.size() == 1 && table.columns.size() > 1) return;  // only a title
  if (table.columns.size() == 1 && may_be_value(header.cells[0])) {
    table.notes.push_back(join("line ", header.line, ", '", excerpt(header.text, 40),
                               "', is taken as the header and not as a value"));
  }
  // Joined files repeat it.
  std::erase_if(table.rows, [&](const CsvRow& row) { return row.cells == header.cells; });
  table.has_header = true;
  table.columns = typed_columns(table.rows, header.cells.size());
  for (std::size_t i = 0; i < header.cells.size(); ++i) table.columns[i].name = header.cells[i];

  const auto is_word = [](const std::string& cell) {
    return !is_value(type_of(cell)) && !may_be_value(cell);
  };
  if (header.cells.size() > 1 && !table.rows.empty() &&
      std::ranges::all_of(table.rows[0].cells, is_word) &&
      std::ranges::count(table.columns, CellType::kDate, &Column::type) > 0) {
    table.notes.push_back(join("line ", table.rows[0].line, " is taken as units and is left out"));
    table.rows.erase(table.rows.begin());
  }
}

void even_out(Table& table) {
  const std::size_t width = table.columns.size();
  for (CsvRow& row : table.rows) {
    if (extent(row) > width) {
      fail(table.place(row), " has ", extent(row), " cells, and the table has ", width,
           " columns; put quotes around cells that hold a '", table.delimiter, "'");
    }
    if (is_total(row, table)) fail(table.place(row), " is a total among the values; remove it");
    row.cells.resize(width);
  }
  if (width > 1) return;
  table.delimiter = 0;
  const auto gap = std::ranges::adjacent_find(
      table.rows, [](const CsvRow& row, const CsvRow& next) { return next.line > row.line + 1; });
  if (gap == table.rows.end()) return;
  table.notes.push_back(join("empty lines, such as line ", gap->line + 1,
                             ", are left out; write NA for a missing value"));
}

}  // namespace

std::string Table::place(const CsvRow& row) const { return join("line ", row.line, " of ", name); }

std::string Table::column_name(std::size_t index) const {
  return columns[index].name.empty() ? std::to_string(index + 1) : columns[index].name;
}

Table read_table(FileReader& file, std::optional<char> mark) {
  if (is_binary(file.head())) fail(file.name(), " is not a text file; save the table as CSV");
  CsvReader csv(file, true);
  Table table{
      .name = file.name(), .delimiter = csv.delimiter(), .rows = read_rows(csv, file.name())};
  if (table.rows.empty()) fail(table.name, " is empty; expected a value on each line");
  if (table.delimiter == ',' && is_one_column(table.rows, mark)) {
    for (CsvRow& row : table.rows) {
      if (row.cells.size() > 1) row.cells = {std::string(trimmed(row.text))};
    }
  }
  table.columns = typed_columns(table.rows, usual_width(table.rows));
  if (std::ranges::count(table.columns, CellType::kNumber, &Column::type) == 0) {
    fail(table.name, " has no column of numbers: its last line is '",
         excerpt(table.rows.back().text, 60),
         "'; expected numbers without units, in cells between commas, semicolons or tabs");
  }
  if (const auto header = find_header(table.rows, table.columns)) apply_header(table, *header);
  drop_footer(table);
  even_out(table);
  if (table.rows.size() < 2) {
    fail(table.name, " has ", counted(table.rows.size(), "row"),
         " of values; expected a series that runs down a column");
  }
  return table;
}

}  // namespace trtmc::cli

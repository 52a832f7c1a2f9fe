#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "csv.h"

namespace trtmc::cli {

enum class CellType : std::uint8_t { kMissing, kNumber, kDate, kText };

struct Column {
  std::string name;                    ///< empty if it has none
  CellType type = CellType::kMissing;  ///< of most of its cells
};

/// A CSV file without its titles, empty rows and footers.
struct Table {
  std::string name;
  char delimiter = 0;  ///< 0 for a single column
  bool has_header = false;
  std::vector<Column> columns;
  std::vector<CsvRow> rows;  ///< each has a cell for each column
  std::vector<std::string> notes;

  /// For messages, as in "line 3 of sales.csv".
  std::string place(const CsvRow& row) const;
  /// Its name, or else its number from 1.
  std::string column_name(std::size_t index) const;
};

/// `mark` is the decimal point or comma, if the user has said which.
Table read_table(FileReader& file, std::optional<char> mark);

}  // namespace trtmc::cli

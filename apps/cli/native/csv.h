#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "file_reader.h"

namespace trtmc::cli {

struct CsvRow {
  std::size_t line = 0;
  std::vector<std::string> cells;
  std::string text;  ///< the first of its lines, as it was written
};

/// Cells split at tabs, semicolons, bars or commas, whichever the first lines use.
class CsvReader {
 public:
  /// With `any_encoding`, a line that is not UTF-8 is read as Windows-1252.
  CsvReader(FileReader& file, bool any_encoding);

  char delimiter() const { return delimiter_; }
  std::optional<CsvRow> next();

 private:
  std::optional<std::string> read_line();
  std::optional<std::string> next_line();

  FileReader& file_;
  bool any_encoding_;
  std::deque<std::string> ahead_;
  std::size_t line_ = 0;
  char delimiter_ = ',';
};

bool is_blank(const CsvRow& row);

}  // namespace trtmc::cli

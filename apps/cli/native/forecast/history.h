#pragma once

#include "table.h"
#include "timeline.h"
#include "trtmc/tasks/forecasting.h"

namespace trtmc::cli {

/// One series, the oldest value first.
struct History {
  std::string name;
  Series values;
  /// The time of a step, of which the last value's is 0. Empty if the times are not known.
  std::function<std::string(int)> time_at;
};

/// The series in the columns of a table. What is assumed about it is added to the table's notes.
class Histories {
 public:
  Histories(Table table, std::optional<char> mark);

  /// By its name or its number from 1. Without either, the only column of values.
  History column(const std::optional<std::string>& name);
  /// Those that have not been taken yet.
  std::vector<std::string> take_notes();

 private:
  std::size_t find_column(const std::string& name) const;
  std::size_t only_column() const;
  char decimal_mark(std::size_t column);
  /// The mark with which all of the column's numbers can be read, if there is exactly one.
  std::optional<char> evident_mark(std::size_t column) const;
  std::string names(const std::vector<std::size_t>& columns) const;

  void order_rows();
  void order_by_dates(std::size_t column);
  void order_by_numbers(std::size_t column);
  void adopt(Timeline timeline, std::size_t column);

  Table table_;
  std::optional<char> mark_;
  std::optional<std::size_t> time_column_;
  Timeline timeline_;
};

}  // namespace trtmc::cli

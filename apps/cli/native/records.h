#pragma once

#include <memory>
#include <optional>

#include "csv.h"
#include "file_reader.h"
#include "item.h"
#include "json.h"

namespace trtmc::cli {

/// The inputs that one file holds: plain lines, JSON Lines, a JSON array, or CSV with a header.
class Records {
 public:
  Records(std::unique_ptr<FileReader> file, Schema schema);

  /// A bad line is an item with an error.
  std::optional<Item> next();
  const FileReader& file() const { return *file_; }
  /// How many were passed over before the last item.
  std::size_t blank_lines() const { return blank_lines_; }

 private:
  enum class Format : std::uint8_t { kUnknown, kPlain, kJsonLines, kJsonArray, kCsv };

  /// Both give false at the end.
  bool read_line(Item& item);
  bool read_row(Item& item);
  void read_header();
  void read_array();
  void choose_format(std::string_view first_line);
  void set_members(Item& item, const std::vector<json::Value>& members) const;
  void locate(Item& item, std::size_t line, std::size_t blanks);

  std::unique_ptr<FileReader> file_;
  Schema schema_;
  Format format_ = Format::kUnknown;
  std::optional<CsvReader> csv_;
  std::vector<std::string> header_;
  std::vector<json::Value> array_;
  std::size_t array_index_ = 0;
  std::size_t blank_lines_ = 0;
};

/// Throws a UsageError unless one text is enough for an input, as `source` gives it.
void require_one_field(const Schema& schema, const std::string& source);

}  // namespace trtmc::cli

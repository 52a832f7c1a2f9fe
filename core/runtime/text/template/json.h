#pragma once

#include <optional>
#include <string_view>

#include "value.h"

namespace trtmc::jinja {

/// Thrown by `read_json` with the cause alone, for the caller to say what was being read.
class JsonError : public Error {
 public:
  using Error::Error;
};

/// As Python's `json.loads`, without its NaN and Infinity.
Value read_json(std::string_view json);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator = ", ";
  Text key_separator = ": ";
};

Text write_json(const Value& value, const JsonStyle& style);

}  // namespace trtmc::jinja

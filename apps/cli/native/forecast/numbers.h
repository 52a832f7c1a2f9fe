#pragma once

#include <optional>
#include <string_view>

// Numbers as spreadsheets show them.

namespace trtmc::cli {

/// Empty, or a word such as NA.
bool is_missing(std::string_view cell);
/// `mark` is the decimal point or comma. The other one, spaces and apostrophes may group digits.
/// A currency or percent sign is dropped, and parentheses are a minus.
std::optional<double> parse_number(std::string_view cell, char mark);
/// With either mark.
bool is_number(std::string_view cell);

}  // namespace trtmc::cli

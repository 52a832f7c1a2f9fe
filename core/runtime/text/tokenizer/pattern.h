#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "piece.h"
#include "unicode.h"

namespace trtmc::tokenization {

/// Gives the matches in valid text: in order, not overlapping, and on character boundaries.
using Pattern = std::function<std::vector<Range>(std::string_view)>;

/// `literal` is not empty.
Pattern literal_pattern(std::string literal);
/// Each character of the class is a match of its own.
Pattern class_pattern(Class kind);
/// In PCRE2's syntax.
Pattern regex_pattern(const std::string& source);

/// The length of the grapheme cluster that starts valid text that is not empty.
std::size_t grapheme_length(std::string_view text);

/// The bytes of whitespace at either end of valid text.
std::size_t leading_whitespace(std::string_view text);
std::size_t trailing_whitespace(std::string_view text);

}  // namespace trtmc::tokenization

#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trtmc/tensor.h"

// JSON as text. Numbers are written straight from their arrays, which may hold millions.

namespace trtmc::cli::json {

/// Bytes that are not UTF-8 become U+FFFD.
std::string string(std::string_view text);
/// The shortest form that reads back as the same float32.
std::string number(float value);
/// Likewise for a float64.
std::string precise(double value);
std::string tokens(std::span<const Token> ids);
/// A list of rows.
std::string matrix(const Array<float>& values);
/// The values are JSON already.
std::string object(std::initializer_list<std::pair<std::string_view, std::string>> members);

template <class Items, class Write>
std::string list(const Items& items, Write write) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() > 1 ? "," : "").append(write(item));
  text += ']';
  return text;
}

struct Value {
  std::string key;        ///< in an object
  std::string json;       ///< the value as JSON
  std::string_view type;  ///< such as "string", "array" or "null"
  std::string text;       ///< of a string
};

/// The members of an object or the items of an array, as `type` asks. Other text is an error that
/// calls it `name`.
std::vector<Value> parts(std::string_view text, std::string_view type, const std::string& name);

/// Leaves {"type": "image"} of each image part, and gives their paths; an empty one for a part
/// that names no file.
std::vector<std::string> take_images(std::string& messages, const std::string& name);

bool is_valid(std::string_view text);
/// Throws unless `text`, from the file called `name`, is an array of chat messages.
void check_messages(std::string_view text, const std::string& name);

}  // namespace trtmc::cli::json

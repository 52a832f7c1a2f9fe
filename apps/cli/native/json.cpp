#include "json.h"

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli::json {

namespace {

using Json = nlohmann::ordered_json;

constexpr int kDeepest = 200;

template <class T>
std::string shortest(T value) {
  if (!std::isfinite(value)) {
    fail("the model gave the value ", value, "; check its weights, or build it at fp32");
  }
  std::array<char, 32> text{};
  return {text.begin(), std::to_chars(text.begin(), text.end(), value).ptr};
}

// The library copies and writes values by recursion.
void check_depth(std::string_view text, const std::string& name) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') quoted = !quoted;
    if (quoted && letter == '\\') ++i;
    if (!quoted && (letter == ']' || letter == '}')) --depth;
    if (!quoted && (letter == '[' || letter == '{') && ++depth > kDeepest) {
      fail(name, " is nested more than ", kDeepest, " deep; flatten it");
    }
  }
}

Json parse(std::string_view text, const std::string& name, std::string_view remedy) {
  check_depth(text, name);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // Without the library's error code, or the input that it quotes, which may be long.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail(name, " is not valid JSON (",
         cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200)), ")", remedy);
  }
}

std::string image_path(const Json& part, const std::string& name) {
  std::string path;
  for (const auto& [key, held] : part.items()) {
    if (key == "type" || key == "text" || held.is_null()) continue;
    const Json& value = held.contains("url") ? held["url"] : held;
    if (!path.empty() || !is_among(key, "image path url image_url") || !value.is_string() ||
        value == "") {
      fail(name, " has an image part with a wrong \"", excerpt(key, 40), "\"; expected ",
           R"({"type": "image", "path": "cat.jpg"})");
    }
    path = value;
  }
  return path;
}

}  // namespace

std::string string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string number(float value) { return shortest(value); }

std::string precise(double value) { return shortest(value); }

std::string tokens(std::span<const Token> ids) {
  return list(ids, [](Token id) { return std::to_string(id); });
}

std::string matrix(const Array<float>& values) {
  const std::int64_t width = values.shape.at(1);
  return list(std::views::iota(std::int64_t{0}, values.shape.at(0)), [&](std::int64_t row) {
    return list(std::span(values.values).subspan(row * width, width), number);
  });
}

std::string object(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  std::string text = "{";
  for (const auto& [key, value] : members) {
    text.append(text.size() > 1 ? "," : "").append(string(key)).append(":").append(value);
  }
  text += '}';
  return text;
}

std::vector<Value> parts(std::string_view text, std::string_view type, const std::string& name) {
  const std::string expected = "; expected an " + std::string(type);
  const Json whole = parse(text, name, expected);
  if (whole.type_name() != type) fail(name, " holds a JSON ", whole.type_name(), expected);
  std::vector<Value> values;
  for (const auto& [key, value] : whole.items()) {
    values.push_back(
        {key, value.dump(), value.type_name(), value.is_string() ? value.get<std::string>() : ""});
  }
  return values;
}

std::vector<std::string> take_images(std::string& messages, const std::string& name) {
  Json list = parse(messages, name, "");
  std::vector<std::string> paths;
  for (Json& message : list) {
    if (!message.contains("content") || !message["content"].is_array()) continue;
    for (Json& part : message["content"]) {
      if (!part.contains("type") || (part["type"] != "image" && part["type"] != "image_url"))
        continue;
      paths.push_back(image_path(part, name));
      part = Json{{"type", "image"}};
    }
  }
  if (!paths.empty()) messages = list.dump();
  return paths;
}

bool is_valid(std::string_view text) { return Json::accept(text); }

void check_messages(std::string_view text, const std::string& name) {
  constexpr std::string_view kExpected =
      R"(; expected an array such as [{"role": "user", "content": "Hi"}])";
  const Json messages = parse(text, name, kExpected);
  if (!messages.is_array()) fail(name, " holds a JSON ", messages.type_name(), kExpected);
  if (messages.empty()) fail(name, " holds no messages", kExpected);
  // A template renders a missing field as nothing, so a misspelt one would go unnoticed.
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const Json& message = messages[i];
    if (!message.contains("role") || !message["role"].is_string()) {
      fail("message ", i + 1, " of ", name, " has no role", kExpected);
    }
    const bool has_content = message.contains("content") &&
                             (message["content"].is_string() || message["content"].is_array());
    if (!has_content && !message.contains("tool_calls")) {
      fail("message ", i + 1, " of ", name, " has no text as its content", kExpected);
    }
  }
}

}  // namespace trtmc::cli::json

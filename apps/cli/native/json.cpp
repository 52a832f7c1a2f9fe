#include "json.h"

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "trtmc/error.h"

namespace trtmc::cli::json {

using Json = nlohmann::json;

std::string string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string number(float value) {
  if (!std::isfinite(value)) {
    fail("the model gave the value ", value, "; check its weights, or build it at fp32");
  }
  std::array<char, 32> text{};
  return {text.begin(), std::to_chars(text.begin(), text.end(), value).ptr};
}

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

bool is_valid(std::string_view text) { return Json::accept(text); }

void check_messages(std::string_view text, const std::string& name) {
  constexpr std::string_view kExpected =
      R"(; expected an array such as [{"role": "user", "content": "Hi"}])";
  Json messages;
  try {
    messages = Json::parse(text);
  } catch (const Json::exception& error) {
    // Without the library's error code, or the input that it quotes, which may be long.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail(name, " is not valid JSON (",
         cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200)), ")", kExpected);
  }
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

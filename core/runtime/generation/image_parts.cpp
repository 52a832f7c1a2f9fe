#include "image_parts.h"

#include <nlohmann/json.hpp>

#include "trtmc/error.h"

namespace trtmc::generation {
namespace {

using Json = nlohmann::ordered_json;

// Writing JSON recurses.
bool limit_depth(int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
  constexpr int kDeepest = 100;
  if (depth > kDeepest) {
    fail<UsageError>("the messages nest more than ", kDeepest, " levels deep; flatten them");
  }
  return true;
}

// Says how many of the parts are images.
std::size_t to_parts(Json& content) {
  if (content.is_string()) content = Json::array({Json{{"type", "text"}, {"text", content}}});
  if (!content.is_array()) {
    fail<UsageError>("a message's content is a JSON ", content.type_name(),
                     "; expected text or an array of parts");
  }
  std::size_t images = 0;
  for (Json& part : content) {
    const Json type = part.contains("type") ? part["type"] : Json();
    if (type == "image" || type == "image_url") {
      part = Json{{"type", "image"}};
      ++images;
    } else if (type != "text") {
      fail<UsageError>("a message has a part of type ", type.dump(),
                       R"(; expected "text" or "image")");
    }
  }
  return images;
}

}  // namespace

std::string with_image_parts(const std::string& messages, std::size_t images) {
  Json list = Json::parse(messages, limit_depth, /*allow_exceptions=*/false);
  if (!list.is_array()) return messages;  // the template says what is wrong with them

  std::size_t parts = 0;
  Json* last_from_user = nullptr;
  for (Json& message : list) {
    if (!message.contains("content") || message["content"].is_null()) continue;
    parts += to_parts(message["content"]);
    if (message.contains("role") && message["role"] == "user") last_from_user = &message["content"];
  }
  if (parts == 0 && images > 0) {
    if (last_from_user == nullptr) {
      fail<UsageError>("the images need a user message, and there is none; add one");
    }
    last_from_user->insert(last_from_user->begin(), images, Json{{"type", "image"}});
  } else if (parts != images) {
    fail<UsageError>("the messages have ", parts, " image parts and ", images,
                     " images are given; give one image for each part, apart from the messages");
  }
  return list.dump();
}

}  // namespace trtmc::generation

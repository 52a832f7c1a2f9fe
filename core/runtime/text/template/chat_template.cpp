// What transformers' `apply_chat_template` does around the rendering of a template.

#include "trtmc/text/chat_template.h"

#include <algorithm>

#include "interpreter.h"
#include "json.h"
#include "operators.h"
#include "str.h"

namespace trtmc {
namespace jinja {
namespace {

/// Marks the end of a message to continue. Its final space shows whether the template trims.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

Value read_input(std::string_view json, std::string_view what, Kind kind,
                 std::string_view example) {
  if (json.size() > kMaxOutput) {
    fail<UsageError>("the ", what, " have ", json.size(), " bytes and the limit is ",
                     kMaxOutput >> 20, " MiB; shorten them");
  }
  try {
    Value value = read_json(json);
    if (value.is(kind)) return value;
    fail<UsageError>("the ", what, " are a JSON ", value.type_name(), "; expected ", example);
  } catch (const JsonError& error) {
    fail<UsageError>("the ", what, " are not valid JSON (", error.what(), "); expected ", example);
  }
}

void require_objects(const Value& list, std::string_view what) {
  if (!list.is(Kind::kList)) {
    fail<UsageError>("'", what, "' is a JSON ", list.type_name(), "; expected an array of objects");
  }
  for (const Value& entry : list.as_items()) {
    if (entry.is(Kind::kDict)) continue;
    fail<UsageError>(what, "[", &entry - list.as_items().data(), "] is a JSON ", entry.type_name(),
                     "; expected an object");
  }
}

/// Drops null fields, and gives the reasoning under both of the names that templates read.
Value normalize(const Value& message) {
  Value reasoning;
  for (const std::string_view name : {"reasoning", "thinking", "reasoning_content"}) {
    const Value* found = message.as_dict().find(name);
    if (found != nullptr && !found->is(Kind::kNone)) reasoning = *found;
  }
  Dict fields;
  if (!reasoning.is(Kind::kNone)) fields.set("thinking", reasoning);
  for (const auto& [key, value] : message.as_dict()) {
    if (!value.is(Kind::kNone)) fields.set(key, value);
  }
  if (!reasoning.is(Kind::kNone)) fields.set("reasoning_content", reasoning);
  return Value::dict(std::move(fields));
}

Items read_messages(std::string_view json) {
  constexpr std::string_view kExample = R"(an array such as [{"role": "user", "content": "Hi"}])";
  const Value list = read_input(json, "messages", Kind::kList, kExample);
  if (list.as_items().empty()) fail<UsageError>("there are no messages; expected ", kExample);
  require_objects(list, "messages");
  Items messages;
  for (const Value& message : list.as_items()) messages.push_back(normalize(message));
  return messages;
}

/// `holder` with the end mark after the text under `key`, or after that of its last text part.
/// `text` receives that text.
Value mark_end(const Value& holder, std::string_view key, Value& text) {
  Dict fields = holder.as_dict();
  const Value* content = fields.find(key);
  if (content != nullptr && content->is_string()) {
    text = *content;
    fields.set(key, arithmetic("+", text, Value::string(kEndMark)));
    return Value::dict(std::move(fields));
  }
  Items parts = content != nullptr && content->has_items() ? content->as_items() : Items();
  const auto last = std::find_if(parts.rbegin(), parts.rend(), [](const Value& part) {
    return part.is(Kind::kDict) && part.as_dict().find("text") != nullptr;
  });
  if (last == parts.rend()) {
    fail<UsageError>("continue_final_message is set and the last message has no text to continue");
  }
  *last = mark_end(*last, "text", text);
  fields.set(key, Value::sequence(std::move(parts)));
  return Value::dict(std::move(fields));
}

std::string_view cut_at_mark(std::string_view rendered, std::string_view final_text) {
  const std::size_t at = search_last(rendered, strip(kEndMark, Ends::kRight));
  if (at == kNowhere || search(rendered, strip(final_text, Ends::kBoth)) == kNowhere) {
    fail<UsageError>(
        "continue_final_message is set, but the chat template drops or rewrites the "
        "last message; render it without that argument");
  }
  const std::string_view kept = rendered.substr(0, at);
  return rendered.substr(at).starts_with(kEndMark) ? kept : strip(kept, Ends::kRight);
}

const Node& choose_tree(const Templates& templates, const Value& name, bool has_tools) {
  std::string_view wanted =
      has_tools && templates.trees.contains("tool_use") ? "tool_use" : "default";
  if (!name.is(Kind::kNone)) wanted = name.is_string() ? name.text() : name.type_name();
  const auto found = templates.trees.find(wanted);
  if (found != templates.trees.end()) return found->second;
  std::string names;
  for (const auto& [known, tree] : templates.trees) names += (names.empty() ? "" : ", ") + known;
  fail<UsageError>("this model has no chat template named '", wanted,
                   "'; set the template argument chat_template to one of: ", names);
}

std::string apply(const Templates& templates, Items messages, const Dict& arguments) {
  const auto argument = [&](std::string_view name) {
    const Value* found = arguments.find(name);
    return found != nullptr ? *found : Value();
  };
  if (arguments.find("messages") != nullptr) {
    fail<UsageError>("'messages' is among the template arguments; pass the messages on their own");
  }
  const Value continuing = argument("continue_final_message");
  if (!continuing.is(Kind::kBool) && !continuing.is(Kind::kNone)) {
    fail<UsageError>("continue_final_message is a JSON ", continuing.type_name(),
                     "; expected true or false");
  }

  Dict variables;
  for (const auto& [name, token] : templates.variables) variables.set(name, Value::string(token));
  variables.set("add_generation_prompt", Value::boolean(!truth(continuing)));
  for (const auto& [name, value] : arguments) {
    if (name.text() == "chat_template" || name.text() == "continue_final_message") continue;
    variables.set(name, value);
  }
  for (const std::string_view name : {"tools", "documents"}) {
    const Value list = argument(name);
    if (!list.is(Kind::kNone)) require_objects(list, name);
    variables.set(name, list);
  }
  Value final_text;
  if (truth(continuing)) {
    if (truth(argument("add_generation_prompt"))) {
      fail<UsageError>("continue_final_message and add_generation_prompt are both set; choose one");
    }
    messages.back() = mark_end(messages.back(), "content", final_text);
  }
  variables.set("messages", Value::sequence(std::move(messages)));

  const bool has_tools = !argument("tools").is(Kind::kNone);
  const Text text =
      interpret(choose_tree(templates, argument("chat_template"), has_tools), variables);
  return std::string(truth(continuing) ? cut_at_mark(text, final_text.text()) : text);
}

}  // namespace
}  // namespace jinja

struct ChatTemplate::Program {
  jinja::Templates templates;
};

ChatTemplate::ChatTemplate(const Bundle& bundle) : ChatTemplate(bundle.text(kSection)) {}

ChatTemplate::ChatTemplate(std::string_view section)
    : program_(std::make_shared<Program>(Program{jinja::read_section(section)})) {}

std::string ChatTemplate::render(std::string_view messages, std::string_view arguments) const {
  jinja::reset_budget(messages.size() + arguments.size());
  const jinja::Value variables =
      jinja::read_input(arguments.empty() ? "{}" : arguments, "template arguments",
                        jinja::Kind::kDict, R"(an object such as {"tools": []})");
  return jinja::apply(program_->templates, jinja::read_messages(messages), variables.as_dict());
}

}  // namespace trtmc

#include <unistd.h>

#include <set>

#include "answer.h"
#include "chat.h"
#include "commands.h"
#include "console.h"
#include "json.h"
#include "loading.h"
#include "text_file.h"
#include "trtmc/text/chat_template.h"

namespace trtmc::cli {
namespace {

std::string template_value(const std::string& text) {
  // As text, Python's False would count as true.
  if (text == "True") return "true";
  if (text == "False") return "false";
  if (text == "None") return "null";
  return json::is_valid(text) ? text : json::string(text);
}

std::string template_arguments(const Arguments& arguments) {
  std::set<std::string> names;
  std::string members;
  for (const std::string& pair : arguments.texts("--template-arg")) {
    const std::size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos) {
      fail<UsageError>("--template-arg is '", pair, "'; expected K=V, as in enable_thinking=false");
    }
    const std::string name = pair.substr(0, equals);
    if (!names.insert(name).second) {
      fail<UsageError>("--template-arg sets ", name, " twice; keep one");
    }
    members += join(members.empty() ? "" : ",", json::string(name), ":",
                    template_value(pair.substr(equals + 1)));
  }
  return members.empty() ? "" : join("{", members, "}");
}

GenerationOptions generation_options(const Arguments& arguments) {
  const auto most = arguments.integer("--max-new-tokens", 1);
  GenerationOptions options{
      .max_new_tokens = most,
      .min_new_tokens = arguments.integer("--min-new-tokens", 0),
      .temperature = arguments.number("--temperature", "from 0 up", [](float x) { return x >= 0; }),
      .top_k = arguments.integer("--top-k", 0),
      .top_p =
          arguments.number("--top-p", "above 0, up to 1", [](float x) { return x > 0 && x <= 1; }),
      .min_p = arguments.number("--min-p", "from 0 to 1", [](float x) { return x >= 0 && x <= 1; }),
      .repetition_penalty =
          arguments.number("--repetition-penalty", "above 0", [](float x) { return x > 0; }),
      .seed = arguments.integer<std::uint64_t>("--seed", 0),
      .stop = arguments.texts("--stop"),
      .system = arguments.text("--system"),
      .chat_template = !arguments.has("--no-chat-template"),
      .template_args = template_arguments(arguments)};
  if (most && options.min_new_tokens > most) {
    fail<UsageError>("--min-new-tokens is ", *options.min_new_tokens,
                     "; expected at most --max-new-tokens, which is ", *most);
  }
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail<UsageError>("--stop is empty; give it text, or leave it out");
  }
  return options;
}

void check_combinations(const Arguments& arguments) {
  if (arguments.has("--image")) {
    fail<UsageError>("--image is not supported: no family takes images yet; leave it out");
  }
  const auto exclude = [&](std::string_view first, std::string_view second) {
    if (arguments.has(first) && arguments.has(second)) {
      fail<UsageError>(first, " and ", second, " exclude each other; keep one");
    }
  };
  exclude("--prompt", "--messages");
  for (const std::string_view flag : {"--messages", "--system", "--template-arg"}) {
    exclude(flag, "--no-chat-template");
  }
}

Prompt messages_prompt(std::string text, const TextFile& file) {
  json::check_messages(text, file.name());
  return MessagesJson{std::move(text)};
}

Prompt piped_prompt(std::string text, const TextFile& /*file*/) {
  if (text.ends_with('\n')) text.pop_back();  // `echo Hi` means the same as --prompt Hi
  if (text.empty()) {
    fail<UsageError>("there is no prompt, and standard input is empty; give --prompt TEXT or ",
                     "--messages FILE, or run it on a terminal to chat");
  }
  return text;
}

// What gives the prompt; empty for a chat on the terminal.
std::function<Prompt()> prompt_source(const Arguments& arguments) {
  if (const auto text = arguments.text("--prompt")) return [text] { return *text; };
  const auto messages = arguments.value("--messages");
  if (!messages && ::isatty(STDIN_FILENO) != 0) {
    if (arguments.has("--json")) {
      fail<UsageError>("--json prints one answer, not a chat; add --prompt TEXT, or leave it out");
    }
    return {};
  }
  const TextFile file(messages.value_or("-"));
  const auto convert = messages ? messages_prompt : piped_prompt;
  if (auto text = file.peek()) convert(std::move(*text), file);
  return [file, convert] { return convert(file.read(), file); };
}

std::string to_json(const GenerationResult& result) {
  return json::object({{"text", json::string(result.text)},
                       {"token_ids", json::tokens(result.token_ids)},
                       {"prompt_token_ids", json::tokens(result.prompt_token_ids)},
                       {"finish_reason", json::string(to_string(result.finish_reason))},
                       {"prefill_ms", json::number(static_cast<float>(result.prefill_ms))},
                       {"decode_ms", json::number(static_cast<float>(result.decode_ms))}});
}

Action prepare(const Arguments& arguments) {
  check_combinations(arguments);
  const GenerationOptions options = generation_options(arguments);
  const LoadOptions loading = load_options(arguments);
  const auto source = prompt_source(arguments);
  const bool as_json = arguments.has("--json");
  return [=](const Bundle& bundle) {
    const bool is_chat = options.chat_template && bundle.has(ChatTemplate::kSection);
    const Prompt prompt = source ? source() : Prompt();
    const auto model = load_task<TextGeneration>(bundle, loading);
    if (!source) {
      converse(*model, options, is_chat);
    } else if (as_json) {
      print(to_json(model->generate(prompt, options)) + "\n");
    } else if (const auto result = print_answer(*model, {prompt, options});
               was_cut(result, options)) {
      note(explain_cut(result, options, is_chat));
    }
  };
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "Answer a prompt, or chat",
          .task = TextGeneration::kName,
          .details =
              "Without a prompt it chats on a terminal, and otherwise reads standard input.\n"
              "It is greedy unless a sampling flag is given.\n\n"
              "  trtmc run chat.bundle --prompt \"Why is the sky blue?\"\n"
              "  trtmc run chat.bundle --temperature 0.7 --system \"Answer briefly.\"",
          .flags = with_load_flags({
              {"--prompt", "TEXT", "a user message, or text to continue"},
              {"--messages", "FILE", "a JSON array of chat messages; - is standard input"},
              {"--system", "TEXT", "a system message to put first"},
              {"--template-arg", "K=V", "a chat template variable, JSON or text; repeatable", true},
              {"--no-chat-template", "", "take the prompt as plain text"},
              {"--image", "FILE", "refused: no family takes images yet", true},
              {"--max-new-tokens", "N", "default: the model's limit in a chat, else 256"},
              {"--min-new-tokens", "N", "allow no end token before this many"},
              {"--stop", "TEXT", "end before this text; repeatable", true},
              {"--temperature", "X", "0 is greedy (default: 0, or 1 with the next three)"},
              {"--top-k", "N", "sample among the N likeliest tokens"},
              {"--top-p", "X", "sample among the likeliest that add up to X"},
              {"--min-p", "X", "drop tokens less than X times as likely as the best"},
              {"--repetition-penalty", "X", "1 is off (default: the checkpoint's)"},
              {"--seed", "N", "make sampling repeatable"},
              kJsonFlag,
          }),
          .prepare = prepare};
}

}  // namespace trtmc::cli

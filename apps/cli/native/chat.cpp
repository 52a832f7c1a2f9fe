#include "chat.h"

#include <iostream>

#include "answer.h"
#include "console.h"
#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kLongestLine = 4095;  // Linux terminals drop the rest of a line silently
constexpr std::string_view kClear = "/clear";

// Gives nothing at the end of the input.
std::optional<std::string> read_line() {
  for (std::string line;;) {
    tell("> ");
    if (!std::getline(std::cin, line)) return {};
    if (line.size() >= kLongestLine) {
      note(join("the terminal cut this line at ", kLongestLine,
                " bytes; give long text with --prompt, or on standard input"));
    } else if (utf8_prefix(line) < line.size()) {
      note("this line is not UTF-8; type it again, or set the terminal to UTF-8");
    } else if (line.find_first_not_of(" \t\r") != std::string::npos) {
      return line;
    }
  }
}

// Gives nothing if the model cannot take the prompt, which need not end the session.
std::optional<std::string> answer(TextGeneration& model, const GenerationRequest& request,
                                  bool is_chat, bool has_history) {
  const std::string restart = join("; ", kClear, " starts a new conversation");
  try {
    model.start({&request, 1});
  } catch (const Error& error) {
    note(join(error.what(), has_history ? ". Earlier turns count too" + restart : ""));
    return {};
  }
  const HeldInterrupt interrupt;
  GenerationResult result = print_answer(model, request, [&] { return interrupt.arrived(); });
  if (was_cut(result, request.options)) {
    note(explain_cut(result, request.options, is_chat) + (is_chat ? restart : ""));
  }
  return std::move(result.text);
}

}  // namespace

void try_options(TextGeneration& model, const GenerationOptions& options) {
  GenerationRequest trial{"Hi", options};
  if (!options.chat_template) trial.options.images.clear();  // only a template would place them
  model.start({&trial, 1});
}

void converse(TextGeneration& model, const GenerationOptions& options, bool is_chat) {
  try_options(model, options);  // before anything is typed

  tell(is_chat ? join("Type a message. ", kClear, " forgets the conversation")
               : "There is no chat template, so each line is continued on its own");
  tell(". Ctrl-C stops an answer, and Ctrl-D leaves.\n");
  std::vector<Message> history;
  while (const auto line = read_line()) {
    if (!is_chat) {
      answer(model, {*line, options}, is_chat, false);
    } else if (*line == kClear) {
      history.clear();
    } else {
      std::vector<Message> turns = history;
      turns.push_back({"user", *line});
      if (const auto reply = answer(model, {turns, options}, is_chat, !history.empty())) {
        history = std::move(turns);
        history.push_back({"assistant", *reply});
      }
    }
    tell("\n");
  }
  tell("\n");
}

}  // namespace trtmc::cli

#include "commands.h"
#include "console.h"
#include "json.h"
#include "trtmc/text/tokenizer.h"

namespace trtmc::cli {
namespace {

// Each token beside the part of the text that it stands for.
std::string describe(const Tokenizer& tokenizer, std::string_view text, const Encoding& encoding) {
  std::vector<std::size_t> starts;  // of each character, in bytes
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xC0) != 0x80) starts.push_back(i);
  }
  const auto byte_of = [&](std::size_t index) {
    return index < starts.size() ? starts[index] : text.size();
  };
  std::vector<Row> rows;
  for (std::size_t i = 0; i < encoding.ids.size(); ++i) {
    const std::size_t begin = byte_of(encoding.offsets[i].begin);
    const std::size_t end = byte_of(encoding.offsets[i].end);
    rows.push_back({std::to_string(encoding.ids[i]),
                    encoding.sequence_ids[i] < 0 ? tokenizer.decode({&encoding.ids[i], 1}, false)
                                                 : json::string(text.substr(begin, end - begin))});
  }
  return join(table(rows), rows.size(), rows.size() == 1 ? " token\n" : " tokens\n");
}

Action prepare(const Arguments& arguments) {
  const auto text = arguments.text("--text");
  if (!text) fail<UsageError>("tokenize has no text; add --text TEXT");
  return [text = *text, as_json = arguments.has("--json")](const Bundle& bundle) {
    if (!bundle.has(Tokenizer::kSection)) {
      fail(bundle.path().string(), " has no tokenizer; use a model that has one");
    }
    const Tokenizer tokenizer(bundle);
    const Encoding encoding = tokenizer.encode(text);
    print(as_json ? json::object({{"token_ids", json::tokens(encoding.ids)}}) + "\n"
                  : describe(tokenizer, text, encoding));
  };
}

}  // namespace

Command tokenize_command() {
  return {.name = "tokenize",
          .summary = "Show the tokens of a text",
          .details =
              "They are what AutoTokenizer gives, with no chat template.\n\n"
              "  trtmc tokenize chat.bundle --text \"Hello, world\"",
          .flags = {{"--text", "TEXT", "the text"}, kJsonFlag},
          .prepare = prepare};
}

}  // namespace trtmc::cli

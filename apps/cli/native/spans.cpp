// The commands that find spans of a text: `tag` and `answer`.

#include <algorithm>

#include "batch.h"
#include "commands.h"
#include "console.h"
#include "encoding.h"
#include "json.h"
#include "loading.h"
#include "text_file.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kShownCharacters = 200;

Result entities_result(const std::vector<Entity>& entities, Form form) {
  const auto to_json = [](const Entity& it) {
    return json::object({{"label", json::string(it.label)},
                         {"text", json::string(it.text)},
                         {"start", std::to_string(it.start)},
                         {"end", std::to_string(it.end)},
                         {"score", json::number(it.score)}});
  };
  if (form == Form::kJson) return {json::object({{"entities", json::list(entities, to_json)}})};
  std::vector<Row> rows;
  rows.reserve(entities.size());
  for (const Entity& it : entities) {
    rows.push_back({decimal(it.score), join(it.start, "-", it.end), it.label,
                    excerpt(it.text, kShownCharacters)});
  }
  return {rows.empty() ? "(no entities)\n" : table(rows)};
}

Action prepare_tag(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  TagOptions options;
  // In the order of the enumeration.
  if (const auto index =
          arguments.choice("--aggregation", {"none", "simple", "first", "average", "max"})) {
    options.aggregation = static_cast<Aggregation>(*index);
  }
  return [=, plan = plan_texts(arguments)](const Bundle& bundle) {
    Batch batch(plan, text_schema(false));
    const auto model = load_task<TokenClassification>(bundle, loading);
    batch.run(kTextGroup, [&](Items items) {
      return results_of(model->tag(texts_of(items), options),
                        [&](const std::vector<Entity>& entities, std::size_t /*index*/) {
                          return entities_result(entities, plan.form);
                        });
    });
  };
}

Result answers_result(const std::vector<Answer>& answers, Form form) {
  const auto to_json = [](const Answer& it) {
    return json::object({{"text", json::string(it.text)},
                         {"start", std::to_string(it.start)},
                         {"end", std::to_string(it.end)},
                         {"score", json::number(it.score)}});
  };
  if (form == Form::kJson) return {json::object({{"answers", json::list(answers, to_json)}})};
  std::vector<Row> rows;
  rows.reserve(answers.size());
  for (const Answer& it : answers) {
    rows.push_back({decimal(it.score), join(it.start, "-", it.end),
                    it.text.empty() ? "(no answer)" : excerpt(it.text, kShownCharacters)});
  }
  return {rows.empty() ? "(no answer)\n" : table(rows)};
}

// A plain line is a question, unless --question leaves only the context to be given.
Schema question_schema(const Arguments& arguments) {
  arguments.exclude("--context", "--context-file");
  const bool has_context = arguments.has("--context") || arguments.has("--context-file");
  const std::vector<std::string> questions = arguments.texts("--question");
  Schema schema{.fields = {{"question", "", true}, {"context", "text", true}}};
  if (const auto context = arguments.text("--context")) schema.defaults["context"] = *context;
  if (has_context || questions.empty()) return schema;
  if (questions.size() > 1) {
    fail<UsageError>(
        "several questions need one context; add --context TEXT or --context-file FILE");
  }
  std::swap(schema.fields[0], schema.fields[1]);
  schema.defaults["question"] = questions[0];
  return schema;
}

Action prepare_answer(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  const AnswerOptions usual;
  const AnswerOptions options{
      .top_k = arguments.integer("--top-k", 1).value_or(usual.top_k),
      .max_answer_tokens =
          arguments.integer("--max-answer-tokens", 1).value_or(usual.max_answer_tokens),
      .allow_no_answer = arguments.has("--allow-no-answer")};
  Schema schema = question_schema(arguments);
  const bool reads_contexts = schema.defaults.contains("question");
  Plan plan = plan_inputs(
      arguments, reads_contexts ? std::vector<Item>() : items_of(arguments, "--question", schema),
      "--question TEXT and --context TEXT, or --input FILE");
  plan_output(arguments, plan);
  std::optional<TextFile> file;
  if (const auto path = arguments.value("--context-file")) {
    if (*path == "-" && std::ranges::find(plan.paths, "-") != plan.paths.end()) {
      fail<UsageError>("standard input holds the context; add --question TEXT or --input FILE");
    }
    file.emplace(*path).peek();
  }
  return [=](const Bundle& bundle) mutable {
    if (file) {
      const std::string& context = schema.defaults["context"] = file->read();
      for (Item& item : plan.given) item.fields["context"] = context;
    }
    Batch batch(plan, schema);
    const auto model = load_task<QuestionAnswering>(bundle, loading);
    batch.run(kTextGroup, [&](Items items) {
      std::vector<Question> questions;
      for (const Item& item : items) questions.push_back({item["question"], item["context"]});
      return results_of(model->answer(questions, options),
                        [&](const std::vector<Answer>& answers, std::size_t /*index*/) {
                          return answers_result(answers, plan.form);
                        });
    });
  };
}

}  // namespace

Command tag_command() {
  return {.name = "tag",
          .summary = "Find the entities in a text",
          .tasks = {TokenClassification::kName},
          .details =
              "Spans count characters from 0. Long text is read in overlapping windows.\n\n"
              "  trtmc tag names.bundle --text \"Ada lived in London.\"",
          .flags = with_load_flags({
              kTextFlag,
              kInputFlag,
              {"--aggregation", "NAME", "none, simple, first (the default), average or max"},
              kLinesOutputFlag,
              kJsonLinesFlag,
          }),
          .prepare = prepare_tag};
}

Command answer_command() {
  return {.name = "answer",
          .summary = "Find the answer to a question in a text",
          .tasks = {QuestionAnswering::kName},
          .details =
              "Spans count characters from 0. A long context is read in overlapping windows.\n\n"
              "  trtmc answer qa.bundle --question \"Who wrote it?\" --context \"Ada wrote it.\"\n"
              "  trtmc answer qa.bundle --context-file report.txt --input questions.txt",
          .flags = with_load_flags({
              {"--question", "TEXT", "a question; repeatable", true},
              {"--context", "TEXT", "the text that holds the answer"},
              {"--context-file", "FILE", "the same from a file; - is standard input"},
              kInputFlag,
              {"--top-k", "N", "how many answers (default: 1)"},
              {"--max-answer-tokens", "N", "the longest answer (default: 15)"},
              {"--allow-no-answer", "", "let the empty answer compete"},
              kLinesOutputFlag,
              kJsonLinesFlag,
          }),
          .prepare = prepare_answer};
}

}  // namespace trtmc::cli

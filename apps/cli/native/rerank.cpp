#include <algorithm>
#include <iomanip>
#include <numeric>

#include "batch.h"
#include "commands.h"
#include "console.h"
#include "encoding.h"
#include "json.h"
#include "loading.h"

namespace trtmc::cli {
namespace {

std::vector<Outcome<Relevance>> score(Reranking& model, Items items) {
  std::vector<TextPair> pairs;
  for (const Item& item : items) pairs.push_back({item["query"], item["document"]});
  return model.rerank(pairs);
}

void print_ranking(Items items, const std::vector<Outcome<Relevance>>& outcomes, Form form) {
  std::vector<float> scores;
  std::vector<std::size_t> cut;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!outcomes[i].ok()) fail(items[i].name, ": ", outcomes[i].error());
    scores.push_back(outcomes[i].value().score);
    if (!outcomes[i].value().truncated) continue;
    cut.push_back(i);
    note(join(items[i].name, " was cut to the model's limit; split long text to use all of it"));
  }
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return scores[i]; });
  if (form == Form::kJson) {
    const auto index = [](std::size_t value) { return std::to_string(value); };
    return print(json::object({{"scores", json::list(scores, json::number)},
                               {"ranking", json::list(order, index)},
                               {"truncated", json::list(cut, index)}}) +
                 "\n");
  }
  std::vector<Row> rows;
  rows.reserve(order.size());
  for (const std::size_t i : order) {
    rows.push_back(
        {join(std::setw(8), decimal(scores[i])), items[i].name, excerpt(items[i]["document"], 60)});
  }
  print(table(rows));
}

Result relevance_result(const Relevance& relevance, Form form) {
  Result result{decimal(relevance.score) + "\n"};
  if (form == Form::kArray) result = array_result({}, std::span(&relevance.score, 1));
  if (form == Form::kJson) {
    result.body = json::object({{"score", json::number(relevance.score)},
                                {"truncated", relevance.truncated ? "true" : "false"}});
  }
  result.cut = relevance.truncated;
  return result;
}

Action prepare(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  Schema schema{.fields = {{"document", "text", true}, {"query", "", true}}};
  if (const auto query = arguments.text("--query")) {
    schema.defaults["query"] = *query;
  } else if (arguments.has("--document")) {
    fail<UsageError>("the documents have no query; add --query TEXT");
  }
  Plan plan = plan_inputs(arguments, items_of(arguments, "--document", schema),
                          "--query TEXT and --document TEXT, once for each, or --input FILE");
  plan_output(arguments, plan, ".npy");
  return [=](const Bundle& bundle) {
    const auto model = load_task<Reranking>(bundle, loading);
    if (plan.is_inline()) return print_ranking(plan.given, score(*model, plan.given), plan.form);
    Batch(plan, schema).run(kTextGroup, [&](Items items) {
      return results_of(score(*model, items), [&](const Relevance& it, std::size_t /*index*/) {
        return relevance_result(it, plan.form);
      });
    });
  };
}

}  // namespace

Command rerank_command() {
  return {
      .name = "rerank",
      .summary = "Score documents for a query",
      .tasks = {Reranking::kName},
      .details =
          "A higher score is a better match. A long pair is cut to the model's limit.\n\n"
          "  trtmc rerank rank.bundle --query \"a pet\" --document \"a cat\" --document \"a car\"\n"
          "  trtmc rerank rank.bundle --query \"a pet\" --input documents.txt -o scores.npy",
      .flags = with_load_flags({
          {"--query", "TEXT", "what is looked for"},
          {"--document", "TEXT", "a text to score; repeatable", true},
          kInputFlag,
          kArrayOutputFlag,
          kEitherJsonFlag,
      }),
      .prepare = prepare};
}

}  // namespace trtmc::cli

// The commands that rank labels or tokens: `classify` and `fill-mask`.

#include <algorithm>

#include "batch.h"
#include "commands.h"
#include "console.h"
#include "json.h"
#include "loading.h"

namespace trtmc::cli {
namespace {

constexpr Flag kLogitsFlag{"--logits", "", "give scores before any softmax or sigmoid"};

ClassifyOptions classify_options(const Arguments& arguments) {
  return {.top_k = arguments.integer("--top-k", 0).value_or(ClassifyOptions().top_k),
          .logits = arguments.has("--logits")};
}

std::string to_json(const std::vector<Prediction>& predictions) {
  return json::list(predictions, [](const Prediction& it) {
    return json::object({{"label", json::string(it.label)},
                         {"index", std::to_string(it.index)},
                         {"score", json::number(it.score)}});
  });
}

std::string describe(const std::vector<Prediction>& predictions) {
  std::vector<Row> rows;
  rows.reserve(predictions.size());
  for (const Prediction& it : predictions) rows.push_back({decimal(it.score), it.label});
  return table(rows);
}

Result classification_result(const Classification& found, Form form) {
  Result result;
  if (form == Form::kArray) {
    std::vector<float> scores(found.predictions.size());
    for (const Prediction& it : found.predictions) scores.at(it.index) = it.score;
    result = array_result({std::ssize(scores)}, scores);
  } else if (form == Form::kJson) {
    result.body = json::object({{"predictions", to_json(found.predictions)},
                                {"truncated", found.truncated ? "true" : "false"}});
  } else {
    result.body = describe(found.predictions);
  }
  result.cut = found.truncated;
  return result;
}

Plan plan_classify(const Arguments& arguments) {
  arguments.exclude("--text", "--image");
  arguments.exclude("--image", "--input");
  std::vector<Item> items = items_of(arguments, "--text", text_schema(true));
  const std::vector<std::string> seconds = arguments.texts("--text-pair");
  if (!seconds.empty() && seconds.size() != items.size()) {
    fail<UsageError>("there are ", items.size(), " --text and ", seconds.size(),
                     " --text-pair; give as many of each");
  }
  for (std::size_t i = 0; i < seconds.size(); ++i) items[i].fields["text_pair"] = seconds[i];
  Plan plan = plan_inputs(arguments, std::move(items), "--text TEXT, --image FILE or --input PATH",
                          arguments.has("--image") ? "--image" : "--input");
  plan_output(arguments, plan, ".npy");
  return plan;
}

Action prepare_classify(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  ClassifyOptions options = classify_options(arguments);
  const Plan plan = plan_classify(arguments);
  if (plan.form == Form::kArray) {
    if (arguments.has("--top-k"))
      fail<UsageError>("a .npy file has every label's score; leave --top-k out");
    options.top_k = 0;
  }
  return [=, has_images = arguments.has("--image")](const Bundle& bundle) {
    const auto& tasks = bundle.tasks();
    const bool takes_images = std::ranges::find(tasks, ImageClassification::kName) != tasks.end();
    if (takes_images ? !plan.given.empty() : has_images) {
      fail(bundle.path().string(), " classifies ",
           takes_images ? "images, not text; give --image FILE"
                        : "text, not images; give --text TEXT");
    }
    const auto write = [&](const Classification& found, std::size_t /*index*/) {
      return classification_result(found, plan.form);
    };
    Batch batch(plan, takes_images ? media_schema(Kind::kImage) : text_schema(true));
    if (takes_images) {
      const auto model = load_task<ImageClassification>(bundle, loading);
      batch.run(kImageGroup, [&](Items items) {
        return results_of(model->classify(media_of<ImageInput>(items), options), write);
      });
    } else {
      const auto model = load_task<TextClassification>(bundle, loading);
      batch.run(kTextGroup, [&](Items items) {
        return results_of(model->classify(text_inputs_of(items), options), write);
      });
    }
  };
}

Result masks_result(const MaskCandidates& masks, Form form) {
  if (form == Form::kJson) return {json::object({{"masks", json::list(masks, to_json)}})};
  std::string text;
  for (std::size_t i = 0; i < masks.size(); ++i) {
    text += (masks.size() > 1 ? join("mask ", i + 1, "\n") : "") + describe(masks[i]);
  }
  return {text};
}

Action prepare_fill_mask(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  const ClassifyOptions options = classify_options(arguments);
  return [=, plan = plan_texts(arguments)](const Bundle& bundle) {
    Batch batch(plan, text_schema(false));
    const auto model = load_task<FillMask>(bundle, loading);
    batch.run(kTextGroup, [&](Items items) {
      return results_of(model->fill_mask(texts_of(items), options),
                        [&](const MaskCandidates& masks, std::size_t /*index*/) {
                          return masks_result(masks, plan.form);
                        });
    });
  };
}

}  // namespace

Command classify_command() {
  return {.name = "classify",
          .summary = "Give the best labels of a text or an image",
          .tasks = {TextClassification::kName, ImageClassification::kName},
          .details =
              "Long text is cut to the model's limit.\n\n"
              "  trtmc classify mood.bundle --text \"What a film!\"\n"
              "  trtmc classify animals.bundle --image cat.jpg\n"
              "  trtmc classify animals.bundle --input photos -o labels.jsonl",
          .flags = with_load_flags({
              kTextFlag,
              {"--text-pair", "TEXT", "the second text of a pair; one for each --text", true},
              kImageFlag,
              kInputFlag,
              {"--top-k", "N", "how many labels; 0 gives all (default: 5)"},
              kLogitsFlag,
              kArrayOutputFlag,
              kJsonLinesFlag,
          }),
          .prepare = prepare_classify};
}

Command fill_mask_command() {
  return {.name = "fill-mask",
          .summary = "Give the best tokens for each mask in a text",
          .tasks = {FillMask::kName},
          .details =
              "The mask is the model's own token, such as [MASK] or <mask>.\n\n"
              "  trtmc fill-mask words.bundle --text \"Paris is the [MASK] of France.\"",
          .flags = with_load_flags({
              kTextFlag,
              kInputFlag,
              {"--top-k", "N", "how many tokens for each mask; 0 gives all (default: 5)"},
              kLogitsFlag,
              kLinesOutputFlag,
              kJsonLinesFlag,
          }),
          .prepare = prepare_fill_mask};
}

}  // namespace trtmc::cli

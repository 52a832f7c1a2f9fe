// The commands that give vectors: `embed`, `encode` and `extract-features`.

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "batch.h"
#include "commands.h"
#include "console.h"
#include "json.h"
#include "loading.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kShownValues = 6;
constexpr std::size_t kStatesGroup = 16;  // each result may be megabytes of JSON

std::span<const float> row_of(const Array<float>& matrix, std::size_t index) {
  const std::size_t width = matrix.shape.at(1);
  return std::span(matrix.values).subspan(index * width, width);
}

std::string aligned(double value) { return join(std::setw(7), decimal(value)); }

std::string preview(std::span<const float> values) {
  std::string text;
  for (const float value : values.first(std::min(values.size(), kShownValues))) {
    text.append(text.empty() ? "" : " ").append(aligned(value));
  }
  return values.size() > kShownValues ? text + " ..." : text;
}

double cosine(std::span<const float> first, std::span<const float> second) {
  const auto dot = [](auto a, auto b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double lengths = std::sqrt(dot(first, first) * dot(second, second));
  return lengths > 0 ? dot(first, second) / lengths : 0;
}

std::string describe_vectors(const Array<float>& vectors) {
  std::vector<Row> rows{{"text", join(vectors.shape.at(1), " values each (--json prints all)")}};
  const std::size_t count = vectors.shape.at(0);
  if (count > 1) rows[0].emplace_back("cosine with text 1");
  for (std::size_t i = 0; i < count; ++i) {
    Row& row = rows.emplace_back(Row{std::to_string(i + 1), preview(row_of(vectors, i))});
    if (count > 1) row.push_back(aligned(cosine(row_of(vectors, 0), row_of(vectors, i))));
  }
  return table(rows);
}

std::string describe_states(const EncodedText& text) {
  const Array<float>& states = text.hidden_states;
  std::vector<Row> rows{{"token", join(states.shape.at(1), " values each (--json prints all)")}};
  for (std::size_t i = 0; i < text.token_ids.size(); ++i) {
    rows.push_back({std::to_string(text.token_ids[i]), preview(row_of(states, i))});
  }
  return table(rows);
}

void note_cut(std::span<const std::size_t> indices) {
  if (indices.empty()) return;
  std::string numbers;
  for (const std::size_t index : indices) numbers += join(numbers.empty() ? "" : ", ", index + 1);
  const bool one = indices.size() == 1;
  note(join(one ? "text " : "texts ", numbers, one ? " was" : " were",
            " cut to the model's limit; split long text to embed all of it"));
}

std::string describe_vector(std::span<const float> values) {
  return join(preview(values), "  (", values.size(), " values; --json prints all)\n");
}

void print_embeddings(const Embeddings& result, Form form) {
  note_cut(result.truncated);
  if (form == Form::kText) return print(describe_vectors(result.vectors));
  const auto index = [](std::size_t value) { return std::to_string(value); };
  print(json::object({{"embeddings", json::matrix(result.vectors)},
                      {"truncated", json::list(result.truncated, index)}}) +
        "\n");
}

Result embedding_result(std::span<const float> vector, bool cut, Form form) {
  if (form == Form::kArray) return array_result({std::ssize(vector)}, vector);
  if (form == Form::kText) return {describe_vector(vector)};
  return {json::object(
      {{"embedding", json::list(vector, json::number)}, {"truncated", cut ? "true" : "false"}})};
}

Action prepare_embed(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  return [loading, plan = plan_texts(arguments, ".npy")](const Bundle& bundle) {
    const auto model = load_task<TextEmbedding>(bundle, loading);
    if (plan.is_inline())
      return print_embeddings(model->embed(text_inputs_of(plan.given)), plan.form);
    Batch(plan, text_schema(true)).run(kTextGroup, [&](Items items) {
      const Embeddings all = model->embed(text_inputs_of(items));
      std::vector<Result> results;
      for (std::size_t i = 0; i < items.size(); ++i) {
        const bool cut = std::ranges::find(all.truncated, i) != all.truncated.end();
        results.emplace_back(embedding_result(row_of(all.vectors, i), cut, plan.form)).cut = cut;
      }
      return results;
    });
  };
}

void print_states(const std::vector<EncodedText>& texts, Form form) {
  if (form == Form::kText) {
    for (const EncodedText& text : texts) {
      print((&text == texts.data() ? "" : "\n") + describe_states(text));
    }
    return;
  }
  const auto ids = [](const EncodedText& text) { return json::tokens(text.token_ids); };
  const auto states = [](const EncodedText& text) { return json::matrix(text.hidden_states); };
  print(json::object(
            {{"token_ids", json::list(texts, ids)}, {"hidden_states", json::list(texts, states)}}) +
        "\n");
}

Result states_result(const EncodedText& text, Form form) {
  if (form == Form::kText) return {describe_states(text)};
  return {json::object({{"token_ids", json::tokens(text.token_ids)},
                        {"hidden_states", json::matrix(text.hidden_states)}})};
}

Action prepare_encode(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  return [loading, plan = plan_texts(arguments)](const Bundle& bundle) {
    const auto model = load_task<TextEncoding>(bundle, loading);
    if (plan.is_inline()) return print_states(model->encode(text_inputs_of(plan.given)), plan.form);
    Batch(plan, text_schema(true)).run(kStatesGroup, [&](Items items) {
      std::vector<Result> results;
      for (const EncodedText& text : model->encode(text_inputs_of(items))) {
        results.push_back(states_result(text, plan.form));
      }
      return results;
    });
  };
}

Result features_result(const ImageFeatures& features, bool with_states, Form form) {
  const auto& [vector, states] = features;
  if (form == Form::kArray) {
    return with_states ? array_result(states.shape, states.values)
                       : array_result({std::ssize(vector)}, vector);
  }
  if (form == Form::kText) {
    if (!with_states) return {describe_vector(vector)};
    return {join(describe_vector(vector), "and hidden states of ", states.shape.at(0),
                 " positions, each of ", states.shape.at(1), " values\n")};
  }
  const std::string values = json::list(vector, json::number);
  return {with_states ? json::object({{"vector", values}, {"hidden_states", json::matrix(states)}})
                      : json::object({{"vector", values}})};
}

Action prepare_features(const Arguments& arguments) {
  const LoadOptions loading = load_options(arguments);
  const FeatureOptions options{.hidden_states = arguments.has("--hidden-states")};
  arguments.exclude("--image", "--input");
  Plan plan = plan_inputs(arguments, {}, "--image FILE, or --input FOLDER",
                          arguments.has("--image") ? "--image" : "--input");
  plan_output(arguments, plan, ".npy");
  return [=](const Bundle& bundle) {
    Batch batch(plan, media_schema(Kind::kImage));
    const auto model = load_task<FeatureExtraction>(bundle, loading);
    batch.run(options.hidden_states ? kStatesGroup : kImageGroup, [&](Items items) {
      return results_of(model->extract_features(media_of<ImageInput>(items), options),
                        [&](const ImageFeatures& features, std::size_t /*index*/) {
                          return features_result(features, options.hidden_states, plan.form);
                        });
    });
  };
}

}  // namespace

Command embed_command() {
  return {.name = "embed",
          .summary = "Give a vector for each text",
          .tasks = {TextEmbedding::kName},
          .details =
              "Long text is cut to the model's limit, as sentence-transformers cuts it.\n\n"
              "  trtmc embed search.bundle --text \"a cat\" --text \"a kitten\" --json\n"
              "  trtmc embed search.bundle --input texts.txt -o vectors.npy",
          .flags = with_load_flags({kTextFlag, kInputFlag, kArrayOutputFlag, kEitherJsonFlag}),
          .prepare = prepare_embed};
}

Command encode_command() {
  return {.name = "encode",
          .summary = "Give the last hidden state of each token",
          .tasks = {TextEncoding::kName},
          .details =
              "Text beyond the model's limit is an error.\n\n"
              "  trtmc encode search.bundle --text \"a cat\" --json",
          .flags = with_load_flags({kTextFlag, kInputFlag, kLinesOutputFlag, kEitherJsonFlag}),
          .prepare = prepare_encode};
}

Command extract_features_command() {
  return {
      .name = "extract-features",
      .summary = "Give a vector for each image",
      .tasks = {FeatureExtraction::kName},
      .details =
          "It is what a classifier on top of the model would read.\n\n"
          "  trtmc extract-features features.bundle --image cat.jpg --json\n"
          "  trtmc extract-features features.bundle --input photos -o vectors.npy",
      .flags = with_load_flags({
          kImageFlag,
          kInputFlag,
          {"--hidden-states", "", "give each position's last hidden state too; in .npy, instead"},
          kArrayOutputFlag,
          kJsonLinesFlag,
      }),
      .prepare = prepare_features};
}

}  // namespace trtmc::cli

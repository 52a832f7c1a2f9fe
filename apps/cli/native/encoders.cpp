// The commands `embed` and `encode`.

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "loading.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kShownValues = 6;
constexpr Flag kTextFlag{"--text", "TEXT", "a text; repeatable", true};

std::vector<TextInput> text_inputs(const Arguments& arguments) {
  const std::vector<std::string> texts = arguments.texts(kTextFlag.name);
  if (texts.empty()) fail<UsageError>("there is no text; add --text TEXT, once for each");
  return {texts.begin(), texts.end()};
}

std::span<const float> row_of(const Array<float>& matrix, std::size_t index) {
  const std::size_t width = matrix.shape.at(1);
  return std::span(matrix.values).subspan(index * width, width);
}

std::string decimal(double value) {
  return join(std::fixed, std::setprecision(4), std::setw(7), value);
}

std::string preview(std::span<const float> values) {
  std::string text;
  for (const float value : values.first(std::min(values.size(), kShownValues))) {
    text.append(text.empty() ? "" : " ").append(decimal(value));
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
    if (count > 1) row.push_back(decimal(cosine(row_of(vectors, 0), row_of(vectors, i))));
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

Action prepare_embed(const Arguments& arguments) {
  return [inputs = text_inputs(arguments), loading = load_options(arguments),
          as_json = arguments.has("--json")](const Bundle& bundle) {
    const Embeddings result = load_task<TextEmbedding>(bundle, loading)->embed(inputs);
    note_cut(result.truncated);
    if (!as_json) return print(describe_vectors(result.vectors));
    const auto index = [](std::size_t value) { return std::to_string(value); };
    print(json::object({{"embeddings", json::matrix(result.vectors)},
                        {"truncated", json::list(result.truncated, index)}}) +
          "\n");
  };
}

Action prepare_encode(const Arguments& arguments) {
  return [inputs = text_inputs(arguments), loading = load_options(arguments),
          as_json = arguments.has("--json")](const Bundle& bundle) {
    const auto texts = load_task<TextEncoding>(bundle, loading)->encode(inputs);
    if (!as_json) {
      for (const EncodedText& text : texts) {
        print((&text == texts.data() ? "" : "\n") + describe_states(text));
      }
      return;
    }
    const auto ids = [](const EncodedText& text) { return json::tokens(text.token_ids); };
    const auto states = [](const EncodedText& text) { return json::matrix(text.hidden_states); };
    print(json::object({{"token_ids", json::list(texts, ids)},
                        {"hidden_states", json::list(texts, states)}}) +
          "\n");
  };
}

}  // namespace

Command embed_command() {
  return {.name = "embed",
          .summary = "Give a vector for each text",
          .task = TextEmbedding::kName,
          .details =
              "Long text is cut to the model's limit, as sentence-transformers cuts it.\n\n"
              "  trtmc embed search.bundle --text \"a cat\" --text \"a kitten\" --json",
          .flags = with_load_flags({kTextFlag, kJsonFlag}),
          .prepare = prepare_embed};
}

Command encode_command() {
  return {.name = "encode",
          .summary = "Give the last hidden state of each token",
          .task = TextEncoding::kName,
          .details =
              "Text beyond the model's limit is an error.\n\n"
              "  trtmc encode search.bundle --text \"a cat\" --json",
          .flags = with_load_flags({kTextFlag, kJsonFlag}),
          .prepare = prepare_encode};
}

}  // namespace trtmc::cli

// Embeddings and hidden states. One input that cannot be used fails the whole call.

#include <algorithm>
#include <utility>

#include "tasks.h"

namespace trtmc::encoder {
namespace {

std::vector<Tokens> tokenize_all(const Runner& runner, std::span<const TextInput> inputs,
                                 const Preparation& preparation) {
  std::vector<Tokens> texts(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_interrupt();
    try {
      texts[i] = runner.tokenize(inputs[i], preparation);
    } catch (const Error& error) {
      if (inputs.size() == 1) throw;
      fail("the input at index ", i, ": ", error.what());
    }
  }
  return texts;
}

// A norm spreads an overflow over its whole row, so one value of each row is enough to see it.
void check_rows(const Array<float>& matrix) { check_finite(matrix.values, matrix.shape[1]); }

}  // namespace

Embeddings embed(Runner& runner, const Preparation& preparation,
                 std::span<const TextInput> inputs) {
  const std::vector<Tokens> texts = tokenize_all(runner, inputs, preparation);
  Embeddings result{.vectors = {{std::ssize(texts), 0}, {}}};
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (texts[i].truncated) result.truncated.push_back(i);
  }
  runner.run(texts, {"embeddings"}, [&](std::size_t i, const Array<float>& vector) {
    check_rows(vector);
    result.vectors.shape[1] = vector.shape[1];
    result.vectors.values.resize(texts.size() * vector.values.size());
    std::ranges::copy(vector.values, &result.vectors.values[i * vector.values.size()]);
  });
  return result;
}

std::vector<EncodedText> encode(Runner& runner, std::span<const TextInput> inputs) {
  const std::vector<Tokens> texts = tokenize_all(runner, inputs, {});
  std::vector<EncodedText> results(texts.size());
  runner.run(texts, {"hidden_states", true}, [&](std::size_t i, Array<float> states) {
    check_rows(states);
    results[i] = {texts[i].ids, std::move(states)};
  });
  return results;
}

}  // namespace trtmc::encoder

#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "settings.h"
#include "trtmc/interrupt.h"
#include "trtmc/outcome.h"
#include "trtmc/text/encoder.h"
#include "trtmc/text/tokenizer.h"

namespace trtmc::encoder {

/// One checked sequence.
struct Tokens {
  std::vector<Token> ids;
  std::vector<std::vector<std::int32_t>> inputs;  ///< `token_types`, then each TokenInput
  bool truncated = false;
};

/// An output of the engine, a matrix.
struct Output {
  std::string name;
  bool per_token = false;  ///< otherwise it has a row for each sequence
  std::size_t width = 0;   ///< 0 accepts any
};

inline std::span<const float> row(const Array<float>& matrix, std::size_t index) {
  const auto width = static_cast<std::size_t>(matrix.shape[1]);
  return std::span(matrix.values).subspan(index * width, width);
}

void softmax(std::span<float> values);

/// Throws unless every `stride`th value is finite.
void check_finite(std::span<const float> values, std::size_t stride = 1);

/// Takes text to the engine's outputs, in batches. Safe to share between threads.
class Runner {
 public:
  Runner(const Bundle& bundle, const LoadOptions& options, std::vector<TokenInput> inputs);

  const Bundle& bundle() const { return bundle_; }
  const Settings& settings() const { return settings_; }
  const Tokenizer& tokenizer() const;

  Tokens tokenize(const TextInput& input, const Preparation& preparation = {}) const;
  /// Throws if the model cannot take them.
  Tokens checked(std::vector<Token> ids, std::vector<std::int32_t> types) const;

  /// Gives `receive` each sequence's index and its share of the output, longest sequence first.
  void run(std::span<const Tokens> texts, const Output& output,
           const std::function<void(std::size_t, Array<float>)>& receive);

  /// For each of `count` inputs, runs the sequences from `prepare(index)`, and gives
  /// `finish(index, their outputs)`. An Error from either is that input's outcome.
  template <class Result, class Prepare, class Finish>
  std::vector<Outcome<Result>> each(std::size_t count, const Output& output, Prepare prepare,
                                    Finish finish);

 private:
  Array<float> call(std::span<const Tokens> texts, std::span<const std::size_t>& order,
                    const Output& output);

  Bundle bundle_;
  std::unique_ptr<Engine> engine_;
  std::size_t longest_;
  Settings settings_;
  std::vector<TokenInput> inputs_;
  std::optional<Tokenizer> tokenizer_;
  std::mutex mutex_;  // one engine call at a time
};

template <class Result, class Prepare, class Finish>
std::vector<Outcome<Result>> Runner::each(std::size_t count, const Output& output, Prepare prepare,
                                          Finish finish) {
  struct Job {
    std::size_t first = 0;    // of its sequences
    std::size_t waiting = 0;  // how many have yet to run
    std::vector<Array<float>> outputs;
  };
  std::vector<Outcome<Result>> results(count, Result{});
  std::vector<Job> jobs(count);
  std::vector<Tokens> texts;
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < count; ++i) {
    check_interrupt();
    try {
      std::vector<Tokens> own = prepare(i);
      jobs[i] = {texts.size(), own.size(), std::vector<Array<float>>(own.size())};
      for (Tokens& text : own) texts.push_back(std::move(text));
      owners.resize(texts.size(), i);
    } catch (const Error& error) {
      results[i] = error;
    }
  }
  run(texts, output, [&](std::size_t sequence, Array<float> values) {
    const std::size_t i = owners[sequence];
    jobs[i].outputs[sequence - jobs[i].first] = std::move(values);
    if (--jobs[i].waiting > 0) return;
    const std::vector<Array<float>> outputs = std::move(jobs[i].outputs);
    try {
      for (const Array<float>& part : outputs) check_finite(part.values);
      results[i] = finish(i, std::span(outputs));
    } catch (const Error& error) {
      results[i] = error;
    }
  });
  return results;
}

}  // namespace trtmc::encoder

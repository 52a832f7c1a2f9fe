// Fill-mask. The encoder runs over every text, and then the head over the masked rows only.

#include <algorithm>
#include <utility>

#include "tasks.h"
#include "trtmc/packing.h"

namespace trtmc::encoder {
namespace {

using States = std::vector<std::vector<float>>;  // for each mask of a text

std::vector<Outcome<States>> masked_states(Runner& runner, const Mask& mask,
                                           std::span<const std::string> texts) {
  std::vector<std::vector<std::size_t>> masked(texts.size());
  return runner.each<States>(
      texts.size(), {"hidden_states", true},
      [&](std::size_t i) {
        std::vector sequences{runner.tokenize(texts[i])};
        const std::vector<Token>& ids = sequences[0].ids;
        for (std::size_t at = 0; at < ids.size(); ++at) {
          if (ids[at] == mask.token) masked[i].push_back(at);
        }
        if (masked[i].empty()) {
          fail("the text has no ", mask.text, "; write it in place of the word to fill");
        }
        return sequences;
      },
      [&](std::size_t i, std::span<const Array<float>> hidden) {
        States states;
        for (const std::size_t at : masked[i]) {
          states.emplace_back(row(hidden[0], at).begin(), row(hidden[0], at).end());
        }
        return states;
      });
}

}  // namespace

std::vector<Outcome<MaskCandidates>> MaskHead::fill(Runner& runner, const Mask& mask,
                                                    std::span<const std::string> texts,
                                                    const ClassifyOptions& options) {
  check_options(options);
  const std::vector<Outcome<States>> states = masked_states(runner, mask, texts);
  std::vector<std::span<const float>> rows;
  std::vector<std::size_t> owners;
  std::vector<std::string> errors;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    errors.push_back(states[i].error());
    if (states[i].ok()) rows.insert(rows.end(), states[i].value().begin(), states[i].value().end());
    owners.resize(rows.size(), i);
  }

  std::vector<MaskCandidates> found(texts.size());
  for (std::size_t next = 0; next < rows.size();) {
    check_interrupt();
    const Array<float> scores = logits(runner.bundle(), std::span(rows).subspan(next));
    for (std::int64_t at = 0; at < scores.shape[0]; ++at) {
      const std::size_t i = owners[next++];
      try {
        found[i].push_back(best_predictions(row(scores, at), Scoring::kSoftmax, options));
        for (Prediction& prediction : found[i].back()) {
          prediction.label = runner.tokenizer().decode({&prediction.index, 1}, false);
        }
      } catch (const Error& error) {
        errors[i] = error.what();
      }
    }
  }

  std::vector<Outcome<MaskCandidates>> results;
  results.reserve(texts.size());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (errors[i].empty()) {
      results.emplace_back(std::move(found[i]));
    } else {
      results.emplace_back(Error(errors[i]));
    }
  }
  return results;
}

// [rows, vocabulary], for as many of the first states as one call holds.
Array<float> MaskHead::logits(const Bundle& bundle,
                              std::span<const std::span<const float>> states) {
  const std::scoped_lock lock(mutex_);
  if (!engine_) engine_ = open_engine(bundle, "mask_head", options_);
  Packing packing;
  std::vector<float> values;
  for (const std::span<const float> state : states) {
    if (!packing.fits(1, engine_->limits())) break;
    packing.add(1);
    values.insert(values.end(), state.begin(), state.end());
  }
  std::vector<NamedInput> inputs = packing.inputs();
  inputs.push_back({"hidden_states", {packing.sequences(), std::ssize(states[0])}, values});
  const std::string output = "logits";
  Array<float> result = std::move(engine_->run(inputs, {&output, 1}).at(0));
  if (result.shape.size() != 2 || result.shape[0] != packing.sequences()) {
    bundle.damaged("its mask head gives logits of the wrong shape");
  }
  return result;
}

}  // namespace trtmc::encoder

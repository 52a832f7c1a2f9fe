#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// What text and image classification share.

namespace trtmc {

struct Prediction {
  std::string label;
  std::int32_t index = 0;
  float score = 0;
};

struct ClassifyOptions {
  std::int32_t top_k = 5;  ///< 0 gives every label
  /// Scores are the logits, without the softmax or sigmoid that the checkpoint calls for.
  bool logits = false;
};

struct Classification {
  std::vector<Prediction> predictions;  ///< best first; the lower index wins a tie
  bool truncated = false;               ///< the text was cut to the model's limit
};

enum class Scoring : std::uint8_t { kSoftmax, kSigmoid, kNone };

/// Throws a UsageError for a value outside its range.
void check_options(const ClassifyOptions& options);

/// The best of one row of logits, without their labels. Logits that are not finite are an error.
std::vector<Prediction> best_predictions(std::span<const float> logits, Scoring scoring,
                                         const ClassifyOptions& options);

}  // namespace trtmc

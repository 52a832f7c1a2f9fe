#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "trtmc/inputs.h"
#include "trtmc/outcome.h"
#include "trtmc/task.h"
#include "trtmc/tasks/classification.h"

// Each image goes through the checkpoint's own resizing, cropping and normalisation.

namespace trtmc {

class ImageClassification : public virtual Task {
 public:
  static constexpr std::string_view kName = "image-classification";
  virtual std::vector<Outcome<Classification>> classify(std::span<const ImageInput> images,
                                                        const ClassifyOptions& options = {}) = 0;
};

struct FeatureOptions {
  bool hidden_states = false;
};

struct ImageFeatures {
  std::vector<float> vector;   ///< the whole image's: what a classifier would read
  Array<float> hidden_states;  ///< [positions, width] after the last layer, if asked for
};

class FeatureExtraction : public virtual Task {
 public:
  static constexpr std::string_view kName = "image-features";
  virtual std::vector<Outcome<ImageFeatures>> extract_features(
      std::span<const ImageInput> images, const FeatureOptions& options = {}) = 0;
};

}  // namespace trtmc

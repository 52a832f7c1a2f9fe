#include "sources.h"

namespace trtmc::generation {

std::int32_t source_rows(const Decoder& decoder, const PreparedRequest& request) {
  if (!request.source_features.values.empty()) return decoder.context_limits().sequence_length;
  return static_cast<std::int32_t>(request.source_tokens.size());
}

bool Sources::fits(const PreparedRequest& request) const {
  return slots_.empty() ||
         (request.source_features.shape == item_shape_ &&
          packing_.fits(source_rows(*decoder_, request), decoder_->context_limits()));
}

void Sources::add(Slot slot, const PreparedRequest& request) {
  const std::int32_t rows = source_rows(*decoder_, request);
  if (rows == 0) return;
  packing_.add(rows);
  slots_.push_back(slot);
  tokens_.insert(tokens_.end(), request.source_tokens.begin(), request.source_tokens.end());
  const auto& [shape, values] = request.source_features;
  features_.insert(features_.end(), values.begin(), values.end());
  item_shape_ = shape;
}

void Sources::write() const {
  if (slots_.empty()) return;
  std::vector<NamedInput> inputs = packing_.inputs();
  const std::vector<std::int32_t> types(tokens_.size());
  if (features_.empty()) {
    inputs.push_back({"tokens", {std::ssize(tokens_)}, std::span(tokens_)});
    inputs.push_back({"token_types", {std::ssize(types)}, std::span(types)});
  } else {
    inputs.push_back(
        {"features", {std::ssize(slots_), item_shape_[0], item_shape_[1]}, std::span(features_)});
  }
  decoder_->set_contexts(slots_, inputs);
}

}  // namespace trtmc::generation

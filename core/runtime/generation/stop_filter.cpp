#include "stop_filter.h"

#include <algorithm>

namespace trtmc::generation {

bool StopFilter::push(std::string_view piece) {
  text_ += piece;
  std::size_t match = std::string::npos;
  for (const std::string& stop : stops_) match = std::min(match, text_.find(stop, settled_));
  if (match != std::string::npos) {
    text_.resize(match);
    finish();
    return true;
  }
  for (; settled_ < text_.size(); ++settled_) {
    const std::string_view ending = std::string_view(text_).substr(settled_);
    const auto could_become = [&](const std::string& stop) { return stop.starts_with(ending); };
    if (std::ranges::any_of(stops_, could_become)) break;
  }
  return false;
}

}  // namespace trtmc::generation

#include "split.h"

namespace trtmc::tokenization {
namespace {

bool joins_previous(Split::Behavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case Split::Behavior::kMergedWithPrevious:
      return matched && !previous_matched;
    case Split::Behavior::kMergedWithNext:
      return previous_matched && !matched;
    case Split::Behavior::kContiguous:
      return previous_matched == matched;
    default:
      return false;
  }
}

}  // namespace

std::vector<Range> Split::operator()(std::string_view text) const {
  std::vector<Range> parts;
  bool previous_matched = false;
  const auto add = [&](Range range, bool matched) {
    if (!parts.empty() && joins_previous(behavior, previous_matched, matched)) {
      parts.back().end = range.end;
    } else if (!matched || behavior != Behavior::kRemoved) {
      parts.push_back(range);
    }
    previous_matched = matched;
  };
  std::size_t at = 0;
  for (const Range match : pattern(text)) {
    if (at < match.begin) add({at, match.begin}, invert);
    add(match, !invert);
    at = match.end;
  }
  if (at < text.size()) add({at, text.size()}, invert);
  return parts;
}

}  // namespace trtmc::tokenization

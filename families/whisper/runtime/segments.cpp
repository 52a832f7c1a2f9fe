#include "segments.h"

#include <algorithm>

namespace whisper {

Cut cut_into_segments(std::span<const trtmc::Token> answer, trtmc::Token first_timestamp,
                      std::int64_t frames) {
  constexpr std::int64_t kStride = 2;  // frames from one timestamp to the next
  const auto is_time = [&](trtmc::Token token) { return token >= first_timestamp; };
  const auto frame = [&](trtmc::Token token) { return kStride * (token - first_timestamp); };

  Cut cut{.advance = frames};
  std::size_t first = 0;
  const auto add = [&](std::size_t end) {
    const auto tokens = answer.subspan(first, end - first);
    cut.stretches.push_back({frame(tokens.front()), frame(tokens.back()), tokens});
    first = end;
  };
  for (std::size_t i = 1; i < answer.size(); ++i) {
    if (is_time(answer[i - 1]) && is_time(answer[i])) add(i);
  }

  if (cut.stretches.empty()) {
    const auto last = std::find_if(answer.rbegin(), answer.rend(), is_time);
    const bool ends = last != answer.rend() && frame(*last) > 0;
    cut.stretches.push_back({0, ends ? frame(*last) : frames - frames % kStride, answer});
  } else if (is_time(answer.back()) && !is_time(answer.end()[-2])) {
    add(answer.size());  // a last time on its own says that no speech follows in this window
  } else {
    Stretch& last = cut.stretches.back();
    last.tokens = {last.tokens.data(), last.tokens.size() + 1};  // with the next start
    cut.advance = std::max(last.end, kStride);
  }
  return cut;
}

}  // namespace whisper

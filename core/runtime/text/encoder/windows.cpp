#include "windows.h"

#include <utility>

#include "../utf8.h"

namespace trtmc::encoder {

Windows::Windows(Encoding whole, std::int8_t sequence) : whole_(std::move(whole)) {
  const auto& sequences = whole_.sequence_ids;
  first_ = std::ranges::find(sequences, sequence) - sequences.begin();
  while (first_ + count_ < sequences.size() && sequences[first_ + count_] == sequence) ++count_;
}

std::vector<Tokens> Windows::cut(const Runner& runner, std::size_t length, std::size_t overlap) {
  if (length <= others()) {
    fail(runner.bundle().family(), " takes at most ", length, " tokens, and the tokenizer adds ",
         others(), "; build it with a larger --max-sequence-length");
  }
  room_ = length - others();
  step_ = room_ > overlap + (overlap / 4) ? room_ - overlap : room_ - (room_ / 2);
  std::vector<Tokens> windows;
  for (std::size_t window = 0, covered = 0; covered < count_; covered = end(window++)) {
    const auto part = [&](std::span<const std::int32_t> all) {
      std::vector<std::int32_t> kept;
      for (const auto piece :
           {all.first(first_), all.subspan(first_ + begin(window), end(window) - begin(window)),
            all.subspan(first_ + count_)}) {
        kept.insert(kept.end(), piece.begin(), piece.end());
      }
      return kept;
    };
    windows.push_back(runner.checked(part(whole_.ids), part(whole_.type_ids)));
  }
  return windows;
}

Characters::Characters(std::string_view text) : text_(text) {
  for (std::uint32_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !utf8::is_continuation(text[at])) starts_.push_back(at);
  }
}

std::string_view Characters::slice(std::int32_t begin, std::int32_t end) const {
  const std::size_t last = std::min<std::size_t>(end, starts_.size() - 1);
  const std::size_t first = std::min<std::size_t>(begin, last);
  return text_.substr(starts_[first], starts_[last] - starts_[first]);
}

}  // namespace trtmc::encoder

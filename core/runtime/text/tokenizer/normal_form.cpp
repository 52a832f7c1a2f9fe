// The Unicode normalization forms (UAX #15).

#include <algorithm>
#include <optional>
#include <vector>

#include "rewrite.h"

namespace trtmc::tokenization {
namespace {

// A Hangul syllable is numbered by its leading consonant, its vowel and its tail (0 for none).
constexpr char32_t kFirstSyllable = 0xAC00, kFirstLead = 0x1100, kFirstVowel = 0x1161;
constexpr char32_t kNoTail = 0x11A7;
constexpr char32_t kLeads = 19, kVowels = 21, kTails = 28;

bool is_syllable(char32_t code) { return code - kFirstSyllable < kLeads * kVowels * kTails; }

std::vector<Edit> decompose(std::string_view text, bool compatible) {
  std::vector<Edit> edits;
  edits.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const char32_t code = utf8::next(text, at);
    if (is_syllable(code)) {
      const char32_t index = code - kFirstSyllable;
      edits.push_back({kFirstLead + index / kTails / kVowels, 0});
      edits.push_back({kFirstVowel + index / kTails % kVowels, 1});
      if (index % kTails != 0) edits.push_back({kNoTail + index % kTails, 1});
      continue;
    }
    const std::u32string_view parts = decomposition_of(code, compatible);
    edits.push_back({parts.empty() ? code : parts[0], 0});
    for (std::size_t i = 1; i < parts.size(); ++i) edits.push_back({parts[i], 1});
  }
  return edits;
}

void order_marks(std::vector<Edit>& edits) {
  const auto rank = [](const Edit& edit) { return combining_class(edit.code); };
  for (auto begin = edits.begin(); begin != edits.end();) {
    const auto end = std::ranges::find(begin, edits.end(), 0, rank);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, rank);
    begin = end == begin ? end + 1 : end;
  }
}

char32_t compose_pair(char32_t first, char32_t second) {
  if (second < 0x80) return 0;
  if (first - kFirstLead < kLeads && second - kFirstVowel < kVowels) {
    return kFirstSyllable + ((first - kFirstLead) * kVowels + second - kFirstVowel) * kTails;
  }
  if (is_syllable(first) && (first - kFirstSyllable) % kTails == 0 && second > kNoTail &&
      second < kNoTail + kTails) {
    return first + second - kNoTail;
  }
  return composition_of(first, second);
}

void compose(std::vector<Edit>& edits) {
  std::size_t size = 0;
  std::optional<std::size_t> starter;
  for (const Edit edit : edits) {
    const int rank = combining_class(edit.code);
    // A mark in between blocks the composition unless its class is lower.
    if (starter && (*starter + 1 == size || combining_class(edits[size - 1].code) < rank)) {
      Edit& base = edits[*starter];
      if (const char32_t composed = compose_pair(base.code, edit.code)) {
        base = {composed, base.growth + edit.growth - 1};
        continue;
      }
    }
    if (rank == 0) starter = size;
    edits[size++] = edit;
  }
  edits.resize(size);
}

}  // namespace

Rewrite normal_form(bool compatible, bool composed) {
  return [compatible, composed](Piece piece) {
    std::vector<Edit> edits = decompose(piece.text, compatible);
    order_marks(edits);
    if (composed) compose(edits);
    return apply_edits(piece, edits);
  };
}

}  // namespace trtmc::tokenization

// Token classification: from each token's logits to words, and from words to entities.

#include <algorithm>
#include <utility>

#include "tasks.h"
#include "windows.h"

namespace trtmc::encoder {
namespace {

constexpr std::size_t kMostOverlap = 128;
constexpr std::string_view kOutside = "O";

/// A token or a word, with its best label.
struct Piece {
  Offset offset;
  std::string_view label;
  float score = 0;
};

/// [tokens, labels]. Two windows split the tokens that they share, so each has text on both sides.
Array<float> probabilities(const Windows& text, std::span<const Array<float>> logits) {
  Array<float> out{{static_cast<std::int64_t>(text.tokens()), logits[0].shape[1]}, {}};
  std::size_t token = 0;
  for (std::size_t window = 0; window < logits.size(); ++window) {
    const std::size_t end = window + 1 == logits.size()
                                ? text.tokens()
                                : (text.begin(window + 1) + text.end(window)) / 2;
    for (; token < end; ++token) {
      const auto own = row(logits[window], text.row(window, token));
      out.values.insert(out.values.end(), own.begin(), own.end());
      softmax(std::span(out.values).last(own.size()));
    }
  }
  return out;
}

bool continues_word(const Tagger& head, const Windows& text, const Characters& characters,
                    std::size_t token) {
  if (text.id(token) == head.unknown) return false;
  if (head.marks_subwords) return text.word(token) == text.word(token - 1);
  const std::int32_t begin = text.offset(token).begin;
  return begin > 0 && characters.slice(begin - 1, begin + 1).find(' ') == std::string_view::npos;
}

/// The probabilities that stand for the tokens [first, end).
std::vector<float> word_scores(const Array<float>& scores, std::size_t first, std::size_t end,
                               Aggregation aggregation) {
  std::vector<float> word(row(scores, first).begin(), row(scores, first).end());
  for (std::size_t token = first + 1; token < end; ++token) {
    const auto next = row(scores, token);
    if (aggregation == Aggregation::kAverage) {
      std::ranges::transform(word, next, word.begin(), std::plus{});
    } else if (aggregation == Aggregation::kMax &&
               std::ranges::max(next) > std::ranges::max(word)) {
      word.assign(next.begin(), next.end());
    }
  }
  if (aggregation == Aggregation::kAverage) {
    for (float& value : word) value /= static_cast<float>(end - first);
  }
  return word;
}

std::vector<Piece> label_pieces(const Tagger& head, const Windows& text,
                                const Characters& characters, const Array<float>& scores,
                                Aggregation aggregation) {
  const bool by_word = aggregation != Aggregation::kNone && aggregation != Aggregation::kSimple;
  std::vector<Piece> pieces;
  for (std::size_t first = 0, end = 1; first < text.tokens(); first = end++) {
    while (by_word && end < text.tokens() && continues_word(head, text, characters, end)) ++end;
    const std::vector<float> word = word_scores(scores, first, end, aggregation);
    const auto best = std::ranges::max_element(word);
    pieces.push_back({{text.offset(first).begin, text.offset(end - 1).end},
                      head.labels[best - word.begin()],
                      *best});
  }
  return pieces;
}

std::string_view kind(std::string_view label) {
  return label.starts_with("B-") || label.starts_with("I-") ? label.substr(2) : label;
}

/// Joins neighbours of one kind, unless the later one begins an entity.
std::vector<Piece> group(std::span<const Piece> pieces) {
  std::vector<Piece> groups;
  for (std::size_t first = 0, end = 1; first < pieces.size(); first = end++) {
    const std::string_view label = pieces[first].label;
    double total = pieces[first].score;
    for (; end < pieces.size() && !pieces[end].label.starts_with("B-") &&
           kind(pieces[end].label) == kind(label);
         ++end) {
      total += pieces[end].score;
    }
    const std::size_t dash = label.find('-');
    groups.push_back({{pieces[first].offset.begin, pieces[end - 1].offset.end},
                      dash == std::string_view::npos ? label : label.substr(dash + 1),
                      static_cast<float>(total / static_cast<double>(end - first))});
  }
  return groups;
}

}  // namespace

std::vector<Outcome<std::vector<Entity>>> tag(Runner& runner, const Tagger& head,
                                              std::span<const std::string> texts,
                                              const TagOptions& options) {
  std::vector<Windows> windows(texts.size());
  return runner.each<std::vector<Entity>>(
      texts.size(), {"logits", true, head.labels.size()},
      [&](std::size_t i) {
        windows[i] = Windows(runner.tokenizer().encode(texts[i]), 0);
        return windows[i].cut(runner, head.max_length, std::min(kMostOverlap, head.max_length / 4));
      },
      [&](std::size_t i, std::span<const Array<float>> logits) {
        const Characters characters(texts[i]);
        std::vector<Piece> pieces = label_pieces(
            head, windows[i], characters, probabilities(windows[i], logits), options.aggregation);
        if (options.aggregation != Aggregation::kNone) pieces = group(pieces);
        std::vector<Entity> entities;
        for (const auto& [offset, label, score] : pieces) {
          if (label == kOutside) continue;
          entities.push_back({std::string(label),
                              std::string(characters.slice(offset.begin, offset.end)), offset.begin,
                              offset.end, score});
        }
        return entities;
      });
}

}  // namespace trtmc::encoder

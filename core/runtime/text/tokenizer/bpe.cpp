// Byte-pair encoding in O(n log n): the symbols are a linked list and the candidates a heap.

#include <bit>
#include <cstdint>
#include <queue>
#include <utility>

#include "model.h"

namespace trtmc::tokenization {
namespace {

constexpr std::size_t kNone = SIZE_MAX;
constexpr std::uint32_t kNoRank = UINT32_MAX;

struct Symbol {
  Token id;  // kNoToken once it is merged into the one before
  std::size_t size;
  std::size_t previous = kNone;
  std::size_t next = kNone;
};

class Bpe {
 public:
  Bpe(std::vector<Merge> merges, BpeOptions options, Fallback fallback)
      : merges_(std::move(merges)),
        ranks_(std::bit_ceil(2 * merges_.size() + 1), kNoRank),
        options_(std::move(options)),
        fallback_(std::move(fallback)) {
    for (std::uint32_t rank = 0; rank < merges_.size(); ++rank) {
      ranks_[slot(merges_[rank].left, merges_[rank].right)] = rank;
    }
  }

  void operator()(const Vocabulary& vocabulary, std::string_view word,
                  std::vector<Subword>& out) const {
    if (const Token id = options_.ignore_merges ? vocabulary.find(word) : kNoToken;
        id != kNoToken) {
      out.push_back({id, {0, word.size()}});
      return;
    }
    std::vector<Symbol> symbols = spell(vocabulary, word);
    merge(symbols);
    std::size_t at = 0;
    for (const Symbol& symbol : symbols) {
      if (symbol.id == kNoToken) continue;
      out.push_back({symbol.id, {at, at + symbol.size}});
      at += symbol.size;
    }
  }

 private:
  std::size_t slot(Token left, Token right) const {
    const std::uint64_t key = static_cast<std::uint64_t>(left) << 32 | static_cast<unsigned>(right);
    const std::size_t mask = ranks_.size() - 1;
    for (std::size_t at = key * 0x9E37'79B9'7F4A'7C15 >> 32 & mask;; at = (at + 1) & mask) {
      if (ranks_[at] == kNoRank) return at;
      const Merge& found = merges_[ranks_[at]];
      if (found.left == left && found.right == right) return at;
    }
  }

  /// A symbol for each character. With no unknown token, one that the vocabulary lacks is dropped.
  std::vector<Symbol> spell(const Vocabulary& vocabulary, std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    std::size_t unknown = 0;  // bytes that wait for their unknown token
    const auto flush = [&] {
      if (unknown > 0) symbols.push_back({fallback_.unknown, std::exchange(unknown, 0)});
    };
    std::string marked;
    for (std::size_t at = 0; at < word.size();) {
      const std::size_t size = utf8::length(word[at]);
      std::string_view character = word.substr(at, size);
      if (!options_.prefix.empty() || !options_.suffix.empty()) {
        marked = at > 0 ? options_.prefix : "";
        marked += character;
        if (at + size == word.size()) marked += options_.suffix;
        character = marked;
      }
      at += size;
      if (const Token id = vocabulary.find(character); id != kNoToken) {
        flush();
        symbols.push_back({id, size});
      } else if (fallback_.can_spell(character)) {
        for (const char byte : character) symbols.push_back({fallback_.byte(byte), 1});
      } else if (fallback_.unknown != kNoToken) {
        if (!options_.fuse_unknown) flush();
        unknown += size;
      }
    }
    flush();
    return symbols;
  }

  void merge(std::vector<Symbol>& symbols) const {
    using Candidate = std::pair<std::uint32_t, std::size_t>;  // rank, left symbol
    std::vector<Candidate> storage;
    storage.reserve(2 * symbols.size());
    std::priority_queue candidates(std::greater<>(), std::move(storage));
    const auto link = [&](std::size_t left, std::size_t right) {
      if (left != kNone) symbols[left].next = right;
      if (right != kNone) symbols[right].previous = left;
      if (left == kNone || right == kNone) return;
      const std::uint32_t rank = ranks_[slot(symbols[left].id, symbols[right].id)];
      if (rank != kNoRank) candidates.emplace(rank, left);
    };
    for (std::size_t right = 1; right < symbols.size(); ++right) link(right - 1, right);

    while (!candidates.empty()) {
      const auto [rank, at] = candidates.top();
      candidates.pop();
      const Merge& rule = merges_[rank];
      Symbol& left = symbols[at];
      if (left.id != rule.left || left.next == kNone) continue;
      Symbol& right = symbols[left.next];
      if (right.id != rule.right) continue;
      left.id = rule.merged;
      left.size += right.size;
      right.id = kNoToken;
      link(left.previous, at);
      link(at, right.next);
    }
  }

  std::vector<Merge> merges_;
  std::vector<std::uint32_t> ranks_;  // by pair: open addressing, at most half full
  BpeOptions options_;
  Fallback fallback_;
};

}  // namespace

Model bpe(std::vector<Merge> merges, BpeOptions options, Fallback fallback) {
  return Bpe(std::move(merges), std::move(options), std::move(fallback));
}

}  // namespace trtmc::tokenization

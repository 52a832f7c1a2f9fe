#include "unicode.h"

#include <algorithm>
#include <span>
#include <utility>

namespace trtmc::tokenization {
namespace {

struct Mapping {
  char32_t code;
  std::uint16_t start;  // in kPool
  std::uint16_t size;
};

struct Composition {
  char32_t first;
  char32_t second;
  char32_t composed;
};

#include "unicode_tables.inc"

/// A bit for each `Class`, and the combining class in the high byte.
unsigned properties(char32_t code) {
  constexpr unsigned kBlock = 128;
  return kProperties[kBlockIndex[code / kBlock] * kBlock + code % kBlock];
}

std::u32string_view find(std::span<const Mapping> table, char32_t code) {
  if (code < table.front().code) return {};
  const auto row = std::ranges::lower_bound(table, code, {}, &Mapping::code);
  if (row == table.end() || row->code != code) return {};
  return {kPool + row->start, row->size};
}

}  // namespace

bool is(Class kind, char32_t code) {
  return (properties(code) >> static_cast<unsigned>(kind) & 1) != 0;
}

int combining_class(char32_t code) { return static_cast<int>(properties(code) >> 8); }

std::u32string_view lowercase_of(char32_t code) { return find(kLowercase, code); }

std::u32string_view decomposition_of(char32_t code, bool compatible) {
  return compatible ? find(kCompatible, code) : find(kCanonical, code);
}

char32_t composition_of(char32_t first, char32_t second) {
  const auto key = [](const Composition& row) { return std::pair(row.first, row.second); };
  const auto* row = std::ranges::lower_bound(kCompositions, std::pair(first, second), {}, key);
  return row != std::end(kCompositions) && key(*row) == std::pair(first, second) ? row->composed
                                                                                 : 0;
}

}  // namespace trtmc::tokenization

#include "rewrite.h"

#include <algorithm>
#include <utility>

#include "byte_alphabet.h"

namespace trtmc::tokenization {
namespace {

/// The origin of text that is inserted at `at`.
Offset origin_before(Piece piece, std::size_t at) {
  return at > 0 ? piece.origins[at - 1] : Offset{piece.origins[0].begin, piece.origins[0].begin};
}

/// A rewrite that calls `write(out, character, origin)` for each character.
template <class Write>
Rewrite each_character(Write write) {
  return [write](Piece piece) {
    Text out;
    out.reserve(piece.text.size());
    for (std::size_t at = 0; at < piece.text.size();) {
      const Offset origin = piece.origins[at];
      write(out, utf8::next(piece.text, at), origin);
    }
    return out;
  };
}

}  // namespace

Rewrite replace(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Piece piece) {
    Text out;
    out.reserve(piece.text.size());
    std::size_t at = 0;
    for (const Range match : pattern(piece.text)) {
      out.append(piece.slice({at, match.begin}));
      out.append(content, origin_before(piece, match.end));
      at = match.end;
    }
    out.append(piece.slice({at, piece.text.size()}));
    return out;
  };
}

Rewrite pad(Class kind) {
  return each_character([kind](Text& out, char32_t code, Offset origin) {
    const bool padded = is(kind, code);
    if (padded) out.append(U' ', origin);
    out.append(code, origin);
    if (padded) out.append(U' ', origin);
  });
}

Rewrite strip(bool left, bool right) {
  return [left, right](Piece piece) {
    const std::size_t begin = left ? leading_whitespace(piece.text) : 0;
    const std::size_t end = piece.text.size() - (right ? trailing_whitespace(piece.text) : 0);
    Text out;
    out.append(piece.slice({begin, std::max(begin, end)}));
    return out;
  };
}

Rewrite lowercase() {
  return each_character([](Text& out, char32_t code, Offset origin) {
    const std::u32string_view lower = code >= U'a' && code < 0x80 ? U"" : lowercase_of(code);
    if (lower.empty()) out.append(code, origin);
    for (const char32_t part : lower) out.append(part, origin);
  });
}

Rewrite to_byte_alphabet() {
  return [](Piece piece) {
    Text out;
    out.origins.reserve(2 * piece.text.size());
    for (std::size_t at = 0; at < piece.text.size(); ++at) {
      out.append(kByteToCharacter[static_cast<unsigned char>(piece.text[at])], piece.origins[at]);
    }
    return out;
  };
}

Rewrite prepend(std::string content, PrependWhen when) {
  return [content = std::move(content), when](Piece piece) {
    const bool wanted = when == PrependWhen::kAlways ||
                        (!piece.text.starts_with(content) &&
                         (when == PrependWhen::kMissing || piece.origins[0].begin == 0));
    Text out;
    out.reserve(content.size() + piece.text.size());
    if (wanted) out.append(content, piece.origins[0]);
    out.append(piece);
    return out;
  };
}

Text apply_edits(Piece piece, std::span<const Edit> edits) {
  const std::size_t size = piece.text.size();
  Text out;
  out.reserve(size);
  std::size_t at = 0;
  for (const auto [code, growth] : edits) {
    out.append(code, growth > 0 || at == size ? origin_before(piece, at) : piece.origins[at]);
    for (int taken = growth; taken <= 0 && at < size; ++taken) at += utf8::length(piece.text[at]);
  }
  return out;
}

}  // namespace trtmc::tokenization

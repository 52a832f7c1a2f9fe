#include "pattern.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "trtmc/error.h"

namespace trtmc::tokenization {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string describe(int status) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

std::shared_ptr<const pcre2_code> compile(const std::string& source) {
  int status = 0;
  PCRE2_SIZE position = 0;
  std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &status, &position, nullptr),
      pcre2_code_free);
  if (!code) fail("the regular expression ", source, " does not compile: ", describe(status));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // where this fails, PCRE2 interprets
  return code;
}

/// One thread's searches.
class Matcher {
 public:
  Matcher() {
    if (!data_ || !context_) throw std::bad_alloc();
  }

  std::optional<Range> find(const pcre2_code& code, std::string_view text, std::size_t start) {
    // Generous for any linear search, and it ends one that has gone exponential.
    pcre2_set_match_limit(context_.get(),
                          std::min<std::size_t>(10'000'000 + 64 * text.size(), UINT32_MAX));
    const auto match = [&](std::uint32_t options) {
      return pcre2_match(&code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                         options | PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    };
    int status = match(0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) {
      fail("the tokenizer's regular expression gave up on a text of ", text.size(), " bytes (",
           describe(status), "); split the text");
    }
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data_.get());
    const std::size_t begin = std::max(ends[0], start);  // \K can move either end
    return Range{begin, std::max(ends[1], begin)};
  }

 private:
  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

}  // namespace

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<Range> matches;
    for (std::size_t at = 0; (at = text.find(literal, at)) != text.npos; at += literal.size()) {
      matches.push_back({at, at + literal.size()});
    }
    return matches;
  };
}

Pattern class_pattern(Class kind) {
  return [kind](std::string_view text) {
    std::vector<Range> matches;
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t begin = at;
      if (is(kind, utf8::next(text, at))) matches.push_back({begin, at});
    }
    return matches;
  };
}

Pattern regex_pattern(const std::string& source) {
  return [code = compile(source)](std::string_view text) {
    std::vector<Range> matches;
    if (text.empty()) return matches;
    Matcher matcher;
    std::size_t at = 0;
    while (const auto match = matcher.find(*code, text, at)) {
      // An empty match right after another match does not count.
      if (matches.empty() || match->end != matches.back().end) matches.push_back(*match);
      at = match->end;
      if (at == text.size()) break;
      if (match->begin == at) at += utf8::length(text[at]);
    }
    return matches;
  };
}

std::size_t grapheme_length(std::string_view text) {
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  if (text.size() == 1 || (is_ascii(text[0]) && is_ascii(text[1]))) {
    return text.starts_with("\r\n") ? 2 : 1;
  }
  static const auto code = compile("\\A\\X");
  thread_local Matcher matcher;
  return matcher.find(*code, text, 0).value().end;
}

std::size_t leading_whitespace(std::string_view text) {
  std::size_t size = 0;
  for (std::size_t at = 0; at < text.size() && is(Class::kWhitespace, utf8::next(text, at));) {
    size = at;
  }
  return size;
}

std::size_t trailing_whitespace(std::string_view text) {
  std::size_t size = 0;
  for (auto rest = text; !rest.empty() && is(Class::kWhitespace, pop_character(rest));) {
    size = text.size() - rest.size();
  }
  return size;
}

}  // namespace trtmc::tokenization

#include <limits>
#include <nlohmann/json.hpp>

#include "../utf8.h"
#include "json.h"

namespace trtmc::jinja {
namespace {

/// Builds values from the parser's events, which keeps the order of keys and needs no recursion.
class Builder {
 public:
  Value result;

  bool null() { return add({}); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) { return add(Value::integer(value)); }
  bool number_unsigned(std::uint64_t value) {
    if (std::in_range<std::int64_t>(value)) return number_integer(static_cast<std::int64_t>(value));
    return add(Value::string(std::to_string(value), Kind::kBigInteger));
  }
  bool number_float(double value, const std::string& text) {
    const bool whole = text.find_first_not_of("-0123456789") == std::string::npos;
    return add(whole ? Value::string(text, Kind::kBigInteger) : Value::real(value));
  }
  bool string(const std::string& text) { return add(Value::string(text)); }
  bool key(const std::string& text) { return string(text); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(std::size_t /*size*/) {
    if (open_.size() >= kMaxNesting) {
      fail<JsonError>("it is nested beyond the limit of ", kMaxNesting, " levels");
    }
    open_.emplace_back();
    return true;
  }
  bool start_object(std::size_t size) { return start_array(size); }
  bool end_array() { return add(Value::sequence(close())); }
  bool end_object() {
    const Items items = close();  // keys and values by turns
    Dict entries;
    for (std::size_t i = 0; i < items.size(); i += 2) entries.set(items[i], items[i + 1]);
    return add(Value::dict(std::move(entries)));
  }

  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                          const std::exception& error) {
    // Without the library's error code, or the input it quotes, which may be long or not UTF-8.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    cause = cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200));
    fail<JsonError>(cause.substr(0, utf8::valid_prefix(cause)));
  }

 private:
  bool add(Value value) {
    (open_.empty() ? result : open_.back().emplace_back()) = std::move(value);
    return true;
  }

  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  Vector<Items> open_;
};

}  // namespace

Value read_json(std::string_view json) {
  // The parser would take a zero byte for the end of the text.
  if (const auto at = json.find('\0'); at != std::string_view::npos) {
    fail<JsonError>("byte ", at, " is zero");
  }
  Builder builder;
  nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
  return builder.result;
}

}  // namespace trtmc::jinja

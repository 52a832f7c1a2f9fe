// The functions that transformers gives every template.

#include <chrono>
#include <clocale>
#include <ctime>

#include "../utf8.h"
#include "access.h"
#include "builtins.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

/// The limit of jinja2's sandbox.
constexpr std::size_t kMaxRange = 100'000;

Dict entries_of(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fault("dict and namespace take one positional argument");
  Dict entries;
  for (const Value& source : arguments.positional) {
    if (source.is(Kind::kUndefined)) source.mismatch({});
    for (const Value& entry :
         collect(source.is(Kind::kDict) ? view(source, Kind::kItems) : source)) {
      const Items pair = collect(entry);
      if (pair.size() != 2) fault("a dict entry has ", pair.size(), " parts instead of 2");
      entries.set(pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.keywords) entries.set(key, value);
  return entries;
}

Value make_dict(const Value& /*self*/, const Arguments& arguments) {
  return Value::dict(entries_of(arguments));
}

Value make_namespace(const Value& /*self*/, const Arguments& arguments) {
  return Value::object(Kind::kNamespace, share<Dict>(entries_of(arguments)));
}

Value range(const Value& /*self*/, const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  std::int64_t at = second.given ? first.get().as_integer() : 0;
  const std::int64_t stop = (second.given ? second : first).get().as_integer();
  const std::int64_t step = third.get(Value::integer(1)).as_integer();
  if (step == 0) fault("a range has a step of zero");
  Items items;
  while (step > 0 ? at < stop : at > stop) {
    if (items.size() == kMaxRange) fault("a range is over the limit of ", kMaxRange, " items");
    items.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::sequence(std::move(items), Kind::kRange);
}

Value raise_exception(const Value& /*self*/, const Arguments& arguments) {
  const Value message = to_string(arguments.bind("message")[0].get());
  fail<UsageError>("the chat template refuses this conversation: ", message.text());
}

Value strftime_now(const Value& /*self*/, const Arguments& arguments) {
  const auto [argument] = arguments.bind("format");
  const auto now = std::chrono::system_clock::now();
  const auto microseconds = now.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000;

  // Python fills in %f itself, and has no zone for a local time.
  Text format;
  const std::string_view given = argument.get().as_string();
  spend(100 + given.size());
  for (std::size_t at = 0; at < given.size(); ++at) {
    const std::string_view code = given.substr(at, given[at] == '%' ? 2 : 1);
    at += code.size() - 1;
    if (code == "%f") {
      format += std::to_string(1'000'000 + microseconds).substr(1);
    } else if (code != "%z" && code != "%Z") {
      format += code;
    }
  }

  // English names, whatever locale the program has set.
  static const auto kPlainLocale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  Text text(256 + 16 * format.size(), '\0');
  text.resize(strftime_l(text.data(), text.size(), format.c_str(), &local, kPlainLocale));
  text.resize(utf8::valid_prefix(text));
  return Value::string(std::move(text));
}

}  // namespace

Builtins globals() {
  static constexpr Builtin kGlobals[] = {
      {"dict", make_dict}, {"namespace", make_namespace},  {"raise_exception", raise_exception},
      {"range", range},    {"strftime_now", strftime_now},
  };
  return kGlobals;
}

}  // namespace trtmc::jinja

#include "dates.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "encoding.h"

namespace trtmc::cli {
namespace {

namespace chrono = std::chrono;

constexpr std::int64_t kMinuteMs = 60'000;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

struct Number {
  int value = 0;
  std::size_t digits = 0;
};

std::string_view take_run(std::string_view& text, std::string_view characters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(run.size());
  return run;
}

// Its value is that of the first 8 digits.
Number take_number(std::string_view& text) {
  const std::string_view run = take_run(text, kDigits);
  Number number{.digits = run.size()};
  for (const char digit : run.substr(0, 8)) number.value = number.value * 10 + (digit - '0');
  return number;
}

bool take(std::string_view& text, std::string_view word) {
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

// From 1, and 0 if `word` starts none of the names.
int position_of(std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* name = std::ranges::find_if(names, [&](auto it) { return it.starts_with(word); });
  return word.size() < 3 || name == names.end() ? 0 : static_cast<int>(name - names.begin()) + 1;
}

// As in 14:05, 2:05:30.5 pm and 14:05:30+01:00.
std::optional<Moment> parse_time(std::string_view text) {
  Number hour = take_number(text);
  if (hour.digits == 0 || hour.value > 24 || !take(text, ":")) return {};
  const Number minute = take_number(text);
  const Number second = take(text, ":") ? take_number(text) : Number();
  if (minute.digits != 2 || minute.value > 59 || second.value > 60) return {};
  std::string fraction(take(text, ".") || take(text, ",") ? take_run(text, kDigits) : "");
  fraction.resize(3, '0');
  text = trimmed(text);
  if (take(text, "am")) hour.value %= 12;
  if (take(text, "pm")) hour.value = hour.value % 12 + 12;
  Moment moment{(hour.value * 60LL + minute.value) * kMinuteMs + second.value * 1000LL +
                std::stoi(fraction)};
  text = trimmed(text);
  if (!take(text, "z") && !take(text, "utc")) take(text, "gmt");
  if (const bool behind = take(text, "-"); behind || take(text, "+")) {
    const Number zone = take_number(text);
    const int rest = take(text, ":") ? take_number(text).value : 0;
    const std::int64_t minutes =
        zone.digits == 4 ? zone.value / 100 * 60 + zone.value % 100 : zone.value * 60LL + rest;
    moment.offset_ms = (behind ? -minutes : minutes) * kMinuteMs;
  }
  return text.empty() ? std::optional(moment) : std::nullopt;
}

struct Parts {
  std::vector<Number> numbers;
  int month = 0;  ///< from its name or its quarter
  int week = 0;
};

std::optional<Parts> split_date(std::string_view text) {
  Parts parts;
  while (take_run(text, " -/.,'"), !text.empty()) {
    if (const Number number = take_number(text); number.digits > 0) {
      parts.numbers.push_back(number);
      continue;
    }
    const std::string_view word = take_run(text, kLetters);
    const int month =
        position_of(word, {"january", "february", "march", "april", "may", "june", "july", "august",
                           "september", "october", "november", "december"});
    const int weekday = position_of(
        word, {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});
    if (month > 0) {
      parts.month = month;
    } else if (word == "q") {
      parts.month = take_number(text).value * 3 - 2;
    } else if (word == "w") {
      parts.week = take_number(text).value;
    } else if (weekday == 0 && !is_among(word, "t m st nd rd th")) {
      return {};
    }
  }
  return parts;
}

std::optional<chrono::sys_days> day_of(Number year, int month, int day) {
  if ((year.digits != 2 && year.digits != 4) || month < 1 || month > 12 || day > 31) return {};
  const int full = year.digits == 4 ? year.value : year.value + (year.value < 69 ? 2000 : 1900);
  const chrono::year_month_day date = chrono::year(full) / month / day;
  return date.ok() ? std::optional<chrono::sys_days>(date) : std::nullopt;
}

std::optional<chrono::sys_days> from_numbers(const std::vector<Number>& n, DateOrder order,
                                             bool has_dots) {
  if (n.size() == 1 && (n[0].digits == 8 || n[0].digits == 6)) {
    const int packed = n[0].digits == 8 ? n[0].value : n[0].value * 100 + 1;
    if (packed < 1800'00'00 || packed > 2200'00'00) return {};
    return day_of({packed / 10'000, 4}, packed / 100 % 100, packed % 100);
  }
  if (n.size() == 2 && n[0].digits == 4) return day_of(n[0], n[1].value, 1);
  if (n.size() == 2 && n[1].digits == 4) return day_of(n[1], n[0].value, 1);
  if (n.size() != 3) return {};
  if (n[0].digits == 4) return day_of(n[0], n[1].value, n[2].value);
  if (has_dots || order == DateOrder::kDayFirst) return day_of(n[2], n[1].value, n[0].value);
  if (order == DateOrder::kMonthFirst) return day_of(n[2], n[0].value, n[1].value);
  return n[2].digits > 2 ? std::nullopt : day_of(n[0], n[1].value, n[2].value);
}

std::optional<chrono::sys_days> parse_day(std::string_view text, DateOrder order) {
  const auto parts = split_date(text);
  if (!parts) return {};
  const auto& [n, month, week] = *parts;
  if (week > 0) {
    // The first week is the one with the fourth of January.
    const auto fourth = n.size() == 1 && week <= 53 ? day_of(n[0], 1, 4) : std::nullopt;
    if (!fourth) return {};
    return *fourth - (chrono::weekday(*fourth) - chrono::Monday) + chrono::weeks(week - 1);
  }
  if (month == 0) return from_numbers(n, order, text.find('.') != std::string_view::npos);
  if (n.size() == 2)
    return n[0].digits == 4 ? day_of(n[0], month, n[1].value) : day_of(n[1], month, n[0].value);
  // Jan-24 is how spreadsheets show a month, while Jan 24 and 24-Jan are days of an unknown year.
  const bool has_year = n.size() == 1 && (n[0].digits == 4 || text.find_first_of("-'") == 3);
  return has_year ? day_of(n[0], month, 1) : std::nullopt;
}

}  // namespace

std::optional<Moment> parse_date(std::string_view cell, DateOrder order) {
  const std::string lower = lowered(trimmed(cell));
  std::string_view text = lower;
  std::optional<Moment> moment = Moment();
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    const std::size_t hour = text.substr(0, colon).find_last_not_of(kDigits) + 1;
    moment = parse_time(text.substr(hour));
    text = text.substr(0, hour);
  }
  const auto day = parse_day(text, order);
  if (!moment || !day) return {};
  moment->ms += day->time_since_epoch().count() * kDayMs;
  return moment;
}

bool is_date(std::string_view cell) {
  return std::ranges::any_of(kDateOrders,
                             [&](DateOrder order) { return parse_date(cell, order).has_value(); });
}

bool is_time_of_day(std::string_view cell) {
  return parse_time(lowered(trimmed(cell))).has_value();
}

}  // namespace trtmc::cli

#include "timeline.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>

#include "console.h"

namespace trtmc::cli {
namespace {

namespace chrono = std::chrono;

using Ticks = std::vector<std::int64_t>;

constexpr std::int64_t kFirstMonday = 4;  // in days since 1970

std::int64_t floor_divide(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
std::int64_t day_number(std::int64_t ms) { return floor_divide(ms, kDayMs); }
std::int64_t time_of_day(std::int64_t ms) { return ms - day_number(ms) * kDayMs; }
chrono::year_month_day date_of(std::int64_t ms) {
  return chrono::sys_days(chrono::days(day_number(ms)));
}

std::string written(std::int64_t ms, bool with_time) {
  const chrono::year_month_day date = date_of(ms);
  std::string text = join(digits(4, static_cast<int>(date.year())), "-",
                          digits(2, static_cast<unsigned>(date.month())), "-",
                          digits(2, static_cast<unsigned>(date.day())));
  const std::int64_t time = time_of_day(ms);
  if (with_time)
    text += join(" ", digits(2, time / 3'600'000), ":", digits(2, time / 60'000 % 60), ":",
                 digits(2, time / 1000 % 60));
  if (time % 1000 != 0) text += "." + digits(3, time % 1000);
  return text;
}

// `name` writes a tick.
Timeline spaced(const Ticks& ticks, std::function<std::string(std::int64_t)> name) {
  Timeline line{.rows = std::vector<std::size_t>(ticks.size())};
  std::iota(line.rows.begin(), line.rows.end(), 0);
  std::ranges::stable_sort(line.rows, {}, [&](std::size_t row) { return ticks[row]; });
  const auto distance = [&](std::size_t place) {
    return ticks[line.rows[place]] - ticks[line.rows[place - 1]];
  };
  std::map<std::int64_t, std::size_t> counts;
  for (std::size_t place = 1; place < ticks.size(); ++place) {
    if (distance(place) == 0) {
      line.repeats.push_back(place);
    } else {
      ++counts[distance(place)];
    }
  }
  if (counts.empty()) return line;
  const auto [step, count] =
      *std::ranges::max_element(counts, {}, [](const auto& it) { return it.second; });
  for (std::size_t place = 1; place < ticks.size(); ++place) {
    if (distance(place) != step) line.gaps.push_back(place);
  }
  if (count * 2 >= ticks.size()) {
    Ticks sorted = ticks;
    std::ranges::sort(sorted);
    line.at = [name = std::move(name), sorted = std::move(sorted), step = step](int steps) {
      return name(steps > 0 ? sorted.back() + steps * step : sorted.rbegin()[-steps]);
    };
  }
  return line;
}

Timeline by_months(const Ticks& times) {
  Ticks months;
  unsigned day = 0;
  bool are_ends = true;
  for (const std::int64_t ms : times) {
    const chrono::year_month_day date = date_of(ms);
    months.push_back(static_cast<int>(date.year()) * 12LL + static_cast<unsigned>(date.month()) -
                     1);
    day = std::max(day, static_cast<unsigned>(date.day()));
    are_ends = are_ends && date_of(ms + kDayMs).day() == chrono::day(1);
  }
  return spaced(months, [day = chrono::day(are_ends ? 31 : day),
                         time = time_of_day(times[0])](std::int64_t tick) {
    const auto month = chrono::year(static_cast<int>(tick / 12)) / static_cast<int>(tick % 12 + 1);
    const chrono::sys_days date = month / std::min(day, (month / chrono::last).day());
    return written(date.time_since_epoch().count() * kDayMs + time, time != 0);
  });
}

// Nothing if a time falls on a weekend.
std::optional<Timeline> by_weekdays(const Ticks& times) {
  Ticks weekdays;
  for (const std::int64_t ms : times) {
    const std::int64_t day = day_number(ms) - kFirstMonday;
    const std::int64_t week = floor_divide(day, 7);
    if (day - week * 7 >= 5) return {};
    weekdays.push_back(day - week * 2);
  }
  return spaced(weekdays, [time = time_of_day(times[0])](std::int64_t tick) {
    return written((tick + floor_divide(tick, 5) * 2 + kFirstMonday) * kDayMs + time, time != 0);
  });
}

}  // namespace

Timeline timeline_of(std::span<const Moment> moments) {
  // Days follow the local clock, and hours run on when it is set back.
  const std::int64_t time = time_of_day(moments[0].ms);
  const bool are_days =
      std::ranges::all_of(moments, [&](Moment it) { return time_of_day(it.ms) == time; });
  const std::int64_t last_offset = std::ranges::max(moments, {}, &Moment::ms).offset_ms;
  Ticks times;
  for (const Moment& it : moments)
    times.push_back(are_days ? it.ms : it.ms - it.offset_ms + last_offset);

  Timeline best = spaced(times, [with_time = !are_days || time != 0](std::int64_t ms) {
    return written(ms, with_time);
  });
  if (!are_days || !best.repeats.empty()) return best;
  if (auto line = by_weekdays(times); line && line->gaps.size() < best.gaps.size())
    best = std::move(*line);
  const auto [first, last] = std::ranges::minmax(times);
  const bool is_sparse = last - first >= (std::ssize(times) - 1) * 28 * kDayMs;
  if (Timeline line = by_months(times);
      is_sparse && line.repeats.empty() && line.gaps.size() <= best.gaps.size()) {
    best = std::move(line);
  }
  return best;
}

Timeline timeline_of(std::span<const std::int64_t> numbers) {
  return spaced({numbers.begin(), numbers.end()},
                [](std::int64_t tick) { return std::to_string(tick); });
}

}  // namespace trtmc::cli

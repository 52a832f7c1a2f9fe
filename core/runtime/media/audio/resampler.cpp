#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "lanes.h"
#include "trtmc/error.h"
#include "trtmc/media/audio.h"

namespace trtmc::media {
namespace {

// Flat to 0.87 of the lower rate's Nyquist frequency, and 80 dB down from 1.03 of it.
constexpr double kReach = 32;  // samples of the lower rate on each side
constexpr double kCutoff = 0.95;
constexpr double kBeta = 8;
// Rates that need more phases than this interpolate between two.
constexpr std::int64_t kMostPhases = 640;
constexpr std::int64_t kTapGroup = 4 * kLanes;

double bessel_i0(double x) {
  const double ratio = x * x / 4;
  double sum = 1;
  double term = 1;
  for (int k = 1; term > 1e-10 * sum; ++k) {
    term *= ratio / (k * k);
    sum += term;
  }
  return sum;
}

TRTMC_AUDIO_KERNEL float dot(const float* left, const float* right, std::int64_t count) {
  const auto* a = reinterpret_cast<const Lanes*>(left);
  const auto* b = reinterpret_cast<const Lanes*>(right);
  Lanes::Values s0{}, s1{}, s2{}, s3{};
  for (std::int64_t i = 0; i < count / kLanes; i += 4) {
    s0 += a[i].values * b[i].values;
    s1 += a[i + 1].values * b[i + 1].values;
    s2 += a[i + 2].values * b[i + 2].values;
    s3 += a[i + 3].values * b[i + 3].values;
  }
  const Lanes::Values s = (s0 + s1) + (s2 + s3);
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

}  // namespace

Resampler::Resampler(std::int32_t from, std::int32_t to) {
  for (const std::int32_t rate : {from, to}) {
    if (rate < kLowestSampleRate || rate > kHighestSampleRate) {
      fail("its sample rate is ", rate, " Hz; expected ", kLowestSampleRate, " to ",
           kHighestSampleRate);
    }
  }
  up_ = to / std::gcd(from, to);
  down_ = from / std::gcd(from, to);
  const double stretch = std::max(1.0, static_cast<double>(from) / to);
  const double reach = kReach * stretch;
  taps_ = (static_cast<std::int64_t>(2 * reach) / kTapGroup + 1) * kTapGroup;
  phases_ = std::min(up_, kMostPhases);
  if (up_ == down_) return;

  const std::int64_t before = taps_ / 2 - 1;
  const double gain = kCutoff / stretch / bessel_i0(kBeta);
  kernel_.reserve((phases_ + 1) * taps_);
  for (std::int64_t phase = 0; phase <= phases_; ++phase) {
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      const double distance = tap - before - static_cast<double>(phase) / phases_;
      const double angle = std::numbers::pi * kCutoff / stretch * distance;
      const double inside = 1 - distance * distance / (reach * reach);
      const double window = inside < 0 ? 0 : bessel_i0(kBeta * std::sqrt(inside));
      kernel_.push_back(gain * window * (angle == 0 ? 1 : std::sin(angle) / angle));
    }
  }
  pending_.resize(before);
}

void Resampler::push(std::span<const float> samples, std::vector<float>& output) {
  if (up_ == down_) {
    output.insert(output.end(), samples.begin(), samples.end());
    return;
  }
  pending_.insert(pending_.end(), samples.begin(), samples.end());
  const std::int64_t whole_step = down_ / up_;
  const std::int64_t part_step = down_ % up_;
  std::int64_t first = 0;
  while (first + taps_ <= std::ssize(pending_)) {
    const auto filtered = [&](std::int64_t phase) {
      return dot(&pending_[first], &kernel_[phase * taps_], taps_);
    };
    if (phases_ == up_) {
      output.push_back(filtered(fraction_));
    } else {
      const std::int64_t phase = fraction_ * phases_ / up_;
      const float share = static_cast<float>(fraction_ * phases_ % up_) / up_;
      output.push_back(std::lerp(filtered(phase), filtered(phase + 1), share));
    }
    first += whole_step;
    fraction_ += part_step;
    if (fraction_ >= up_) {
      fraction_ -= up_;
      ++first;
    }
  }
  pending_.erase(pending_.begin(), pending_.begin() + first);
}

void Resampler::finish(std::vector<float>& output) {
  if (up_ != down_) push(std::vector<float>(taps_ / 2), output);
}

}  // namespace trtmc::media

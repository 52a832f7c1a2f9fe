#include "prompt.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "trtmc/error.h"

namespace whisper {
namespace {

using trtmc::fail;
using trtmc::UsageError;

constexpr float kNever = -std::numeric_limits<float>::infinity();

void forbid(std::span<float> logits) { std::ranges::fill(logits, kNever); }

void force(Token token, std::span<float> logits) {
  forbid(logits);
  logits[token] = 0;
}

float log_sum_exp(std::span<const float> logits) {
  const float most = std::ranges::max(logits);
  if (most == kNever) return kNever;
  float sum = 0;
  for (const float logit : logits) sum += std::exp(logit - most);
  return most + std::log(sum);
}

}  // namespace

Prompts::Prompts(const trtmc::Bundle& bundle) {
  constexpr std::string_view kInvalid = "its prompt section is not the expected JSON";
  try {
    const auto json = nlohmann::json::parse(bundle.text("prompt"));
    json.at("vocabulary").get_to(vocabulary_);
    json.at("start").get_to(start_);
    json.at("end").get_to(end_);
    json.at("no_timestamps").get_to(no_timestamps_);
    json.at("never_first").get_to(never_first_);
    json.at("languages").get_to(languages_);
    json.at("names").get_to(codes_);
    if (const auto& latest = json.at("latest_first_timestamp"); !latest.is_null()) {
      latest_first_timestamp_ = latest.get<std::int32_t>();
    }
    if (!json.at("language").is_null()) json.at("language").get_to(language_);
    if (!languages_.empty()) {
      json.at("tasks").at("translate").get_to(translate_);
      json.at("tasks").at(json.at("translate") ? "translate" : "transcribe").get_to(task_);
    }
  } catch (const nlohmann::json::exception&) {
    bundle.damaged(kInvalid);
  }
  const auto special = [&](Token token) { return token >= 0 && token < no_timestamps_; };
  const auto exists = [&](Token token) { return static_cast<std::size_t>(token) < vocabulary_; };
  const auto known = [&](const std::string& code) {
    return languages_.empty() ? code == "en" : languages_.contains(code);
  };
  if (!std::ranges::all_of(std::array{start_, end_, task_, translate_}, special) ||
      !std::ranges::all_of(std::views::values(languages_), special) ||
      !std::ranges::all_of(never_first_, exists) || vocabulary_ > 1U << 30U ||
      !exists(no_timestamps_) || !exists(first_timestamp()) ||
      !std::ranges::all_of(std::views::values(codes_), known) ||
      !(language_.empty() || known(language_)) || latest_first_timestamp_.value_or(0) < 0) {
    bundle.damaged(kInvalid);
  }
}

std::size_t Prompts::size(bool timestamps) const {
  return (languages_.empty() ? 1 : 3) + (timestamps ? 0 : 1);
}

std::string Prompts::language(const trtmc::TranscribeOptions& options) const {
  const bool english_only = languages_.empty();
  if (english_only && options.translate) {
    fail<UsageError>("this model knows only English and cannot translate; use a multilingual one");
  }
  if (!options.language) return english_only ? "en" : language_;
  std::string name = *options.language;
  for (char& letter : name) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  if (const auto found = codes_.find(name); found != codes_.end()) return found->second;
  if (english_only) {
    fail<UsageError>("the language is '", *options.language,
                     "' and this model knows only English; use a multilingual one");
  }
  std::string codes;
  for (const auto& [code, token] : languages_) codes += " " + code;
  fail<UsageError>("the language is '", *options.language,
                   "'; expected an English name, such as German, or one of these codes:", codes);
}

std::string Prompts::language_of(Token token) const {
  for (const auto& [code, id] : languages_) {
    if (id == token) return code;
  }
  fail("the token ", token, " is not a language; build the bundle again");
}

trtmc::PreparedRequest Prompts::request(const std::string& language, bool timestamps,
                                        const trtmc::TranscribeOptions& options,
                                        std::int32_t sequence_length) const {
  const bool detect = language.empty();
  std::vector<Token> prompt{start_};
  if (!languages_.empty()) {
    prompt.push_back(detect ? 0 : languages_.at(language));
    prompt.push_back(options.translate ? translate_ : task_);
  }
  if (!timestamps) prompt.push_back(no_timestamps_);

  trtmc::PreparedRequest request{.prompt = detect ? std::vector{start_} : prompt};
  const auto generated = static_cast<std::int32_t>(prompt.size() - request.prompt.size());
  const auto room = sequence_length - static_cast<std::int32_t>(prompt.size());
  request.options.max_new_tokens =
      generated + std::min(options.max_new_tokens.value_or(room), room);
  if (options.min_new_tokens) {
    request.options.min_new_tokens = generated + std::min(*options.min_new_tokens, room);
  }
  if (!detect && !timestamps) return request;  // so that the device chooses the tokens

  request.edit_logits = [this, prompt, timestamps](std::span<const Token> tokens,
                                                   std::span<float> logits) {
    if (logits.size() != vocabulary_) fail("the bundle's vocabularies differ; build it again");
    if (tokens.size() < prompt.size()) {
      return force(tokens.size() == 1 ? likeliest_language(logits) : prompt[tokens.size()], logits);
    }
    if (tokens.size() == prompt.size()) {
      for (const Token token : never_first_) logits[token] = kNever;
    }
    if (timestamps) follow_timestamp_rules(tokens.subspan(prompt.size()), logits);
  };
  return request;
}

Token Prompts::likeliest_language(std::span<const float> logits) const {
  return std::ranges::max(std::views::values(languages_), {},
                          [&](Token token) { return logits[token]; });
}

void Prompts::follow_timestamp_rules(std::span<const Token> answer, std::span<float> logits) const {
  const auto is_time = [&](Token token) { return token >= first_timestamp(); };
  const auto others = logits.first(first_timestamp());
  const auto times = logits.subspan(first_timestamp());
  if (answer.empty()) {
    forbid(others);
    const std::size_t latest = latest_first_timestamp_.value_or(times.size());
    if (latest < times.size()) forbid(times.subspan(latest + 1));
    return;
  }
  logits[no_timestamps_] = kNever;

  // Text lies between two times, and a segment may start where the last one ended.
  const bool closed = answer.size() > 1 && is_time(answer.back()) && !is_time(answer.end()[-2]);
  if (closed) {
    forbid(logits.first(end_));
  } else if (is_time(answer.back())) {
    return forbid(times);
  }
  const auto last = std::find_if(answer.rbegin(), answer.rend(), is_time);
  if (last != answer.rend()) forbid(times.first(*last - first_timestamp() + (closed ? 0 : 1)));

  // The times compete as one choice, since the model spreads its belief over neighbouring ones.
  const float any_time = log_sum_exp(times);
  if (std::ranges::all_of(others, [&](float logit) { return logit < any_time; })) forbid(others);
}

}  // namespace whisper

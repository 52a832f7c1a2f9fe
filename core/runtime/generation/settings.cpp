#include "settings.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace trtmc::generation {

Settings read_settings(const Bundle& bundle) {
  constexpr std::string_view kInvalid = "its generation section is not the expected JSON";
  Settings settings;
  try {
    const auto json = nlohmann::json::parse(bundle.text("generation"));
    const auto optional = [&](const char* key) -> std::optional<std::int32_t> {
      if (!json.contains(key) || json.at(key).is_null()) return std::nullopt;
      return json.at(key).get<std::int32_t>();
    };
    json.at("end_tokens").get_to(settings.end_tokens);
    json.at("suppress_tokens").get_to(settings.suppress_tokens);
    json.at("begin_suppress_tokens").get_to(settings.begin_suppress_tokens);
    settings.forced_first_token = optional("forced_first_token");
    settings.forced_last_token = optional("forced_last_token");
    json.at("repetition_penalty").get_to(settings.repetition_penalty);
    json.at("min_length").get_to(settings.min_length);
    settings.min_new_tokens = optional("min_new_tokens");
    json.at("no_repeat_ngram_size").get_to(settings.no_repeat_ngram_size);
    json.at("bad_words").get_to(settings.bad_words);
    json.at("stop").get_to(settings.stop);
    // A section may lack these.
    settings.start_token = optional("start_token");
    settings.max_length = optional("max_length");
    settings.num_beams = optional("num_beams").value_or(1);
    settings.length_penalty = json.value("length_penalty", 1.F);
    settings.renormalize = json.value("renormalize", false);
    if (const auto early = json.value("early_stopping", nlohmann::json(false)); early == "never") {
      settings.early_stopping = EarlyStopping::kNever;
    } else if (early.get<bool>()) {
      settings.early_stopping = EarlyStopping::kAtOnce;
    }
  } catch (const nlohmann::json::exception&) {
    bundle.damaged(kInvalid);
  }
  const auto empty = [](const auto& list) { return list.empty(); };
  if (std::ranges::any_of(settings.bad_words, empty) || std::ranges::any_of(settings.stop, empty) ||
      settings.min_length < 0 || settings.min_new_tokens.value_or(0) < 0 ||
      settings.no_repeat_ngram_size < 0 || settings.repetition_penalty <= 0 ||
      !std::isfinite(settings.repetition_penalty) || settings.max_length.value_or(0) < 0 ||
      settings.num_beams < 1 || !std::isfinite(settings.length_penalty)) {
    bundle.damaged(kInvalid);
  }
  return settings;
}

}  // namespace trtmc::generation

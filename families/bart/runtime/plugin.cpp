#include <array>
#include <cstring>

#include "trtmc/generation/generator.h"
#include "trtmc/load.h"
#include "trtmc/text/encoder.h"

namespace {

using namespace trtmc;

std::unique_ptr<Task> create(const Bundle& bundle, const LoadOptions& options) {
  constexpr std::string_view kClassifier = "start_and_end";
  if (!bundle.has(kClassifier)) return make_text_generator(bundle, options);

  std::array<Token, 2> special{};
  const auto bytes = bundle.bytes(kClassifier);
  if (bytes.size() != sizeof(special)) bundle.damaged("its start and end are not two tokens");
  std::memcpy(special.data(), bytes.data(), bytes.size());

  const auto one_later = [start = special[0], end = special[1]](std::span<const Token> ids) {
    if (ids.back() != end) {
      fail("the input ends with the token id ", ids.back(), "; expected ", end,
           ", where bart reads its class");
    }
    std::vector<Token> shifted{start};
    shifted.insert(shifted.end(), ids.begin(), ids.end() - 1);
    return shifted;
  };
  return make_text_encoder_with(bundle, options, {{"decoder_tokens", one_later}});
}

}  // namespace

TRTMC_FAMILY(create)

#include "tensorrt/runner.h"
#include "tensorrt/session.h"
#include "trtmc/error.h"

namespace trtmc::tensorrt {

BackendStatus Product::probe(const LoadOptions& options) const {
  const std::string library = title() + " " + version();
  const cuda::Device::Identity gpu = identify(options.device);
  return {true, library + " on " + gpu.name + " (SM " + std::to_string(gpu.sm) + ")", gpu.sm};
}

std::unique_ptr<Session> Product::open(const Network& network, int ordinal) const {
  const auto gpu = cuda::require_gpu(network.bundle, network.sm, [&] { return identify(ordinal); });
  const auto refuse = [&](const std::string& problem) {
    fail(network.bundle.path().string(), " needs ", title(), " ", network.version, ", and ",
         problem);
  };
  std::string found;
  try {
    found = version();
  } catch (const Error& error) {
    refuse(error.what());
  }
  // Some of TensorRT's Python packages give no build number.
  if (!(found + ".").starts_with(network.version + ".")) {
    refuse("this machine has " + found + "; install that version, or build the model again here");
  }
  return deserialise(network, gpu);
}

std::unique_ptr<Engine> Product::engine(const Bundle& bundle, const std::string& name,
                                        const LoadOptions& options) const {
  auto network = std::make_unique<const Network>(bundle, name);
  auto session = open(*network, options.device);
  return make_engine(Runner(std::move(network), std::move(session)));
}

std::unique_ptr<Decoder> Product::decoder(const Bundle& bundle, const std::string& name,
                                          const LoadOptions& options) const {
  auto network = std::make_unique<const Network>(bundle, name);
  auto session = open(*network, options.device);
  return make_decoder(Runner(std::move(network), std::move(session)), options.cache_share);
}

}  // namespace trtmc::tensorrt

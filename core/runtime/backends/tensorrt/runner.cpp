#include "tensorrt/runner.h"

#include <algorithm>
#include <cstring>

#include "trtmc/error.h"

namespace trtmc::tensorrt {

Runner::Runner(std::unique_ptr<const Network> network, std::unique_ptr<Session> session)
    : network_(std::move(network)), session_(std::move(session)) {
  // One block, in which each tensor has room for its largest call and so never moves.
  const Description& description = network_->description;
  std::size_t end = 0;
  for (std::size_t i = 0; i < description.inputs.size() + description.outputs.size(); ++i) {
    std::size_t most = 0;
    for (const Extent& profile : network_->profiles) {
      most = std::max(most, network_->tensors[i].bytes(profile));
    }
    launch_.addresses.push_back(end);
    end += (most + kAlignment - 1) / kAlignment * kAlignment;
    if (i < description.inputs.size()) staging_.resize(end);
  }
  const Address block = session_->allocate(end, "inputs and outputs");
  for (Address& address : launch_.addresses) address += block;
}

void Runner::enqueue(const Extent& extent, std::span<const void* const> inputs,
                     std::span<const Address> caches) {
  const auto profile = network_->profile_for(extent);
  if (!profile) fail("no profile takes ", extent.sequences, " sequences of ", extent.rows, " rows");
  launch_.profile = *profile;
  launch_.extent = extent;
  std::vector<Address>& addresses = launch_.addresses;
  addresses.resize(inputs.size() + network_->description.outputs.size());
  for (const Address cache : caches) addresses.insert(addresses.end(), 2, cache);  // in place

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    std::memcpy(&staging_[addresses[i] - addresses[0]], inputs[i],
                network_->tensors[i].bytes(extent));
  }
  session_->upload(addresses[0], staging_);
  session_->enqueue(launch_);
}

void Runner::download(std::size_t output, std::span<float> to) const {
  if (to.empty()) return;
  session_->download(std::as_writable_bytes(to),
                     launch_.addresses[network_->description.inputs.size() + output]);
}

}  // namespace trtmc::tensorrt

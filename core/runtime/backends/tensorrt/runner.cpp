#include "tensorrt/runner.h"

#include <algorithm>
#include <cstring>

#include "trtmc/error.h"

namespace trtmc::tensorrt {
namespace {

// An input that may be larger has a copy of its own, of just the bytes in use.
constexpr std::size_t kMostStaged = 1U << 16U;

}  // namespace

Runner::Runner(std::unique_ptr<const Network> network, std::unique_ptr<Session> session)
    : network_(std::move(network)), session_(std::move(session)) {
  // One block, in which each tensor has room for its largest call and so never moves.
  const Description& description = network_->description;
  launch_.addresses.resize(description.inputs.size() + description.outputs.size());
  std::size_t end = 0;
  for (const bool staged : {true, false}) {
    for (std::size_t i = 0; i < launch_.addresses.size(); ++i) {
      std::size_t most = 0;
      for (const Extent& profile : network_->profiles) {
        most = std::max(most, network_->tensors[i].bytes(profile));
      }
      if (staged != (i < description.inputs.size() && most <= kMostStaged)) continue;
      launch_.addresses[i] = end;
      end += (most + kAlignment - 1) / kAlignment * kAlignment;
    }
    if (staged) staging_.resize(end);
  }
  block_ = session_->allocate(end, "inputs and outputs");
  for (Address& address : launch_.addresses) address += block_;
}

void Runner::enqueue(const Extent& extent, std::span<const void* const> inputs,
                     std::span<const Address> caches) {
  const auto profile = network_->profile_for(extent);
  if (!profile) fail("no profile takes ", extent.sequences, " sequences of ", extent.rows, " rows");
  launch_.profile = *profile;
  launch_.extent = extent;
  std::vector<Address>& addresses = launch_.addresses;
  addresses.resize(inputs.size() + network_->description.outputs.size());
  for (auto cache = caches.begin(); addresses.size() < network_->tensors.size();) {
    const bool in_place = !network_->tensors[addresses.size()].alias.empty();
    addresses.push_back(in_place ? addresses.back() : *cache++);
  }

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t bytes = network_->tensors[i].bytes(extent);
    if (const std::size_t offset = addresses[i] - block_; offset < staging_.size()) {
      std::memcpy(&staging_[offset], inputs[i], bytes);
    } else {
      session_->upload(addresses[i], {static_cast<const std::byte*>(inputs[i]), bytes});
    }
  }
  if (!staging_.empty()) session_->upload(block_, staging_);
  session_->enqueue(launch_);
}

void Runner::download(std::size_t output, std::span<float> to) const {
  if (to.empty()) return;
  session_->download(std::as_writable_bytes(to),
                     launch_.addresses[network_->description.inputs.size() + output]);
}

}  // namespace trtmc::tensorrt

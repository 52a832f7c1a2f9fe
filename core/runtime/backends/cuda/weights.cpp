#include "cuda/weights.h"

#include <map>
#include <mutex>
#include <utility>

namespace trtmc::cuda {
namespace {

struct Resident {
  Bundle bundle;  // keeps the section's address, which is the key, from being used again
  std::shared_ptr<const Device> device;
  Memory memory;
};

}  // namespace

std::shared_ptr<const Memory> resident_weights(const Bundle& bundle, const std::string& section,
                                               const std::shared_ptr<const Device>& device,
                                               int ordinal) {
  static std::mutex mutex;
  static std::map<std::pair<const void*, int>, std::weak_ptr<const Resident>> known;
  const auto bytes = bundle.bytes(section);
  const std::scoped_lock lock(mutex);
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  auto& entry = known[{bytes.data(), ordinal}];
  auto resident = entry.lock();
  if (!resident) {
    const Device::Scope scope(*device);
    Memory memory = device->allocate(bytes.size(), "the weights");
    check(
        driver().cuMemcpyHtoDAsync(memory.address(), bytes.data(), bytes.size(), device->stream()),
        "copying the weights");
    device->synchronize();
    entry = resident =
        std::make_shared<const Resident>(Resident{bundle, device, std::move(memory)});
  }
  return {resident, &resident->memory};
}

}  // namespace trtmc::cuda

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpu/driver.h"
#include "tensorrt/network.h"

// All that the host code asks of TensorRT.

namespace trtmc::tensorrt {

using Address = std::uint64_t;

/// One run of an engine.
struct Launch {
  std::size_t profile = 0;
  Extent extent;
  std::vector<Address> addresses;  ///< of each of `Network::tensors`

  bool operator==(const Launch&) const = default;
};

/// A deserialised engine, and the memory of its device. Work happens in the order it is queued.
class Session {
 public:
  virtual ~Session() = default;
  virtual std::size_t free_bytes() const = 0;
  /// Aligned and not cleared. It lives as long as the session, and others on the GPU may use it.
  virtual Address allocate(std::size_t bytes, const char* purpose) = 0;
  virtual void clear(Address to, std::size_t bytes) = 0;
  virtual void copy(Address to, Address from, std::size_t bytes) = 0;
  virtual void upload(Address to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, Address from) = 0;
  /// The launch before must have been waited for.
  virtual void enqueue(const Launch& launch) = 0;
  virtual void wait() = 0;
};

class Runner;

/// A backend over one TensorRT product. It explains every mismatch before `deserialise`.
class Product : public Backend {
 public:
  BackendStatus probe(const LoadOptions& options) const final;
  std::unique_ptr<Engine> engine(const Bundle& bundle, const std::string& name,
                                 const LoadOptions& options) const final;
  std::unique_ptr<Decoder> decoder(const Bundle& bundle, const std::string& name,
                                   const LoadOptions& options) const final;

 protected:
  virtual std::string title() const = 0;
  /// Of the installed library, as major.minor.patch.build. Throws if there is none.
  virtual std::string version() const = 0;
  /// Throws if there is no such GPU.
  virtual cuda::Device::Identity identify(int ordinal) const = 0;
  /// The network outlives the session.
  virtual std::unique_ptr<Session> deserialise(const Network& network,
                                               const cuda::Device::Identity& gpu) const = 0;

 private:
  Runner runner(const Bundle& bundle, const std::string& name, int ordinal) const;
};

}  // namespace trtmc::tensorrt

#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>

#include "trtmc/bundle.h"

// The NVIDIA driver, opened at run time so that the library loads on machines without one.

#define TRTMC_DRIVER_FUNCTIONS(X) \
  X(cuCtxPopCurrent)              \
  X(cuCtxPushCurrent)             \
  X(cuDeviceGet)                  \
  X(cuDeviceGetAttribute)         \
  X(cuDeviceGetCount)             \
  X(cuDeviceGetName)              \
  X(cuDevicePrimaryCtxRelease)    \
  X(cuDevicePrimaryCtxRetain)     \
  X(cuEventCreate)                \
  X(cuEventDestroy)               \
  X(cuEventRecord)                \
  X(cuEventSynchronize)           \
  X(cuFuncSetAttribute)           \
  X(cuGetErrorString)             \
  X(cuGraphDestroy)               \
  X(cuGraphExecDestroy)           \
  X(cuGraphInstantiateWithFlags)  \
  X(cuGraphLaunch)                \
  X(cuInit)                       \
  X(cuLaunchKernelEx)             \
  X(cuMemAlloc)                   \
  X(cuMemAllocHost)               \
  X(cuMemFree)                    \
  X(cuMemFreeHost)                \
  X(cuMemGetInfo)                 \
  X(cuMemcpyDtoDAsync)            \
  X(cuMemcpyDtoHAsync)            \
  X(cuMemcpyHtoDAsync)            \
  X(cuMemsetD8Async)              \
  X(cuModuleGetFunction)          \
  X(cuModuleLoadData)             \
  X(cuModuleUnload)               \
  X(cuStreamBeginCapture)         \
  X(cuStreamCreate)               \
  X(cuStreamDestroy)              \
  X(cuStreamEndCapture)           \
  X(cuStreamSynchronize)          \
  X(cuTensorMapEncodeTiled)

namespace trtmc::cuda {

struct Driver {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TRTMC_DECLARE(name) decltype(&::name) name = nullptr;
  TRTMC_DRIVER_FUNCTIONS(TRTMC_DECLARE)
#undef TRTMC_DECLARE
};

/// Throws if there is no driver or no GPU.
const Driver& driver();

/// Throws unless the call succeeded. `doing` completes "the GPU failed while ...".
void check(CUresult result, const char* doing);

/// Something of the driver's, freed in its device's context.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// Bytes on the device.
struct Memory {
  Owned<void*> owner;
  CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(owner.get()); }
};

/// One GPU's primary context, shared with the application, and a stream of our own. It must outlive
/// what it makes.
class Device {
 public:
  /// Makes the context current on this thread while it lives.
  class Scope {
   public:
    explicit Scope(const Device& device) { driver().cuCtxPushCurrent(device.context_.get()); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      CUcontext popped = nullptr;
      driver().cuCtxPopCurrent(&popped);
    }
  };

  struct Identity {
    CUdevice handle = 0;
    std::string name;
    int sm = 0;
    int multiprocessors = 0;
  };

  /// Needs no context.
  static Identity identify(int ordinal);

  explicit Device(const Identity& identity);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  CUstream stream() const { return stream_.get(); }
  int multiprocessors() const { return multiprocessors_; }
  std::size_t free_bytes() const;
  /// `purpose` is for the message when the GPU is full.
  Memory allocate(std::size_t bytes, const char* purpose) const;
  Owned<void*> allocate_pinned(std::size_t bytes) const;
  void synchronize() const;
  /// A place in the stream, to `mark` and then `wait` for.
  Owned<CUevent> make_event() const;
  void mark(const Owned<CUevent>& event) const;
  void wait(const Owned<CUevent>& event) const;
  /// What `enqueue` puts on the stream, as a graph, without running it. It needs a Scope.
  Owned<CUgraphExec> capture(const std::function<void()>& enqueue) const;

  template <class Handle, class Free>
  Owned<Handle> own(Handle handle, Free free) const {
    return {handle, [this, free](Handle owned) {
              const Scope scope(*this);
              free(owned);
            }};
  }

 private:
  int multiprocessors_;
  Owned<CUcontext> context_;
  Owned<CUstream> stream_;
};

/// Gives the GPU that `identify` finds, or explains why it cannot run a bundle built for `sm`.
Device::Identity require_gpu(const Bundle& bundle, int sm,
                             const std::function<Device::Identity()>& identify);
std::shared_ptr<const Device> open_device(const Bundle& bundle, int sm, int ordinal);

}  // namespace trtmc::cuda

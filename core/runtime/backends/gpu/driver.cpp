#include "gpu/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <exception>

#include "trtmc/error.h"

// cuda.h renames some functions to their versioned symbols, so the name is expanded before quoting.
#define TRTMC_QUOTE(name) #name
#define TRTMC_RESOLVE(name) resolve(loaded.name, TRTMC_QUOTE(name));

namespace trtmc::cuda {
namespace {

constexpr std::size_t kMebibyte = 1U << 20U;

const char* explain(const Driver& functions, CUresult result) {
  const char* text = nullptr;
  functions.cuGetErrorString(result, &text);
  return text != nullptr ? text : "unknown error";
}

Driver load() {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("this machine has no NVIDIA driver (libcuda.so.1)");
  const auto resolve = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(library, symbol));
    if (function == nullptr) fail("the NVIDIA driver is too old to have ", symbol);
  };
  Driver loaded;
  TRTMC_DRIVER_FUNCTIONS(TRTMC_RESOLVE)
  if (const CUresult result = loaded.cuInit(0); result != CUDA_SUCCESS) {
    fail("the NVIDIA driver finds no usable GPU (", explain(loaded, result), ")");
  }
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

void check(CUresult result, const char* doing) {
  if (result != CUDA_SUCCESS) fail("the GPU failed while ", doing, ": ", explain(driver(), result));
}

Device::Identity Device::identify(int ordinal) {
  const Driver& cu = driver();
  int count = 0;
  check(cu.cuDeviceGetCount(&count), "counting devices");
  if (ordinal >= count) fail("this machine has ", count, " GPUs, so none is number ", ordinal);
  Identity identity;
  check(cu.cuDeviceGet(&identity.handle, ordinal), "opening the device");
  std::array<char, 256> name{};
  check(cu.cuDeviceGetName(name.data(), name.size() - 1, identity.handle), "reading its name");
  identity.name = name.data();
  for (const auto part : {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                          CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
    int digit = 0;
    check(cu.cuDeviceGetAttribute(&digit, part, identity.handle), "reading its SM");
    identity.sm = identity.sm * 10 + digit;
  }
  check(cu.cuDeviceGetAttribute(&identity.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                identity.handle),
        "counting its multiprocessors");
  return identity;
}

Device::Device(const Identity& identity) : multiprocessors_(identity.multiprocessors) {
  const Driver& cu = driver();
  CUcontext context = nullptr;
  check(cu.cuDevicePrimaryCtxRetain(&context, identity.handle), "creating a context");
  context_ = {context, [handle = identity.handle](CUcontext) {
                driver().cuDevicePrimaryCtxRelease(handle);
              }};
  const Scope scope(*this);
  CUstream stream = nullptr;
  check(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  stream_ = own(stream, cu.cuStreamDestroy);
}

std::size_t Device::free_bytes() const {
  const Scope scope(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "measuring its memory");
  return free;
}

Memory Device::allocate(std::size_t bytes, const char* purpose) const {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail("the GPU has ", free_bytes() / kMebibyte, " MiB free and ", bytes / kMebibyte + 1,
         " MiB are needed for ", purpose, "; free some of its memory, or use a smaller model");
  }
  check(result, "allocating memory");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {own(reinterpret_cast<void*>(address),
              [](void* owned) { driver().cuMemFree(reinterpret_cast<CUdeviceptr>(owned)); })};
}

Owned<void*> Device::allocate_pinned(std::size_t bytes) const {
  const Scope scope(*this);
  void* data = nullptr;
  check(driver().cuMemAllocHost(&data, bytes), "allocating host memory");
  return own(data, driver().cuMemFreeHost);
}

void Device::synchronize() const {
  const Scope scope(*this);
  check(driver().cuStreamSynchronize(stream()), "running");
}

Owned<CUevent> Device::make_event() const {
  const Scope scope(*this);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
  return own(event, driver().cuEventDestroy);
}

void Device::mark(const Owned<CUevent>& event) const {
  const Scope scope(*this);
  check(driver().cuEventRecord(event.get(), stream()), "recording an event");
}

void Device::wait(const Owned<CUevent>& event) const {
  const Scope scope(*this);
  check(driver().cuEventSynchronize(event.get()), "running");
}

Owned<CUgraphExec> Device::capture(const std::function<void()>& enqueue) const {
  const Driver& cu = driver();
  check(cu.cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        "capturing a graph");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();  // the stream must leave capture whatever happens
  }
  CUgraph graph = nullptr;
  const CUresult ended = cu.cuStreamEndCapture(stream(), &graph);
  const auto owned = own(graph, cu.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "capturing a graph");
  CUgraphExec executable = nullptr;
  check(cu.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiating a graph");
  return own(executable, cu.cuGraphExecDestroy);
}

Device::Identity require_gpu(const Bundle& bundle, int sm,
                             const std::function<Device::Identity()>& identify) {
  const auto refuse = [&](const std::string& found, const std::string& option) {
    fail(bundle.path().string(), " needs an NVIDIA GPU with SM ", sm, ", and ", found,
         "; run it on such a GPU, or build the model again with ", option);
  };
  Device::Identity gpu;
  try {
    gpu = identify();
  } catch (const Error& error) {
    refuse(error.what(), "--backend cpu");
  }
  const std::string local = std::to_string(gpu.sm);
  if (gpu.sm != sm) refuse("this " + gpu.name + " has SM " + local, "--sm " + local);
  return gpu;
}

std::shared_ptr<const Device> open_device(const Bundle& bundle, int sm, int ordinal) {
  return std::make_shared<const Device>(
      require_gpu(bundle, sm, [&] { return Device::identify(ordinal); }));
}

}  // namespace trtmc::cuda

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "runtime/device/gpu/driver.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {
namespace {

using api::Cuda;

constexpr std::uint32_t kSharedBytesWithoutOptIn = 48 * 1024;
constexpr int kLargestPortableCluster = 8;
constexpr int kGraphsWithEarlyStarts = 12030;  // An older driver cannot capture such a launch.

/// These report 7.5 and do run `mma`, but more slowly than plain multiply-adds.
bool lacks_tensor_cores(std::string_view name) {
  constexpr std::array<std::string_view, 11> models = {"GTX 16", "MX450",  "MX550",  " T400",   " T500",   " T550",
                                                       " T600",  " T1000", " T1200", "o T2000", "CMP 30HX"};
  return std::ranges::any_of(models, [&](std::string_view model) { return name.find(model) != std::string::npos; });
}

std::string best_arch(int version, std::string_view name) {
  if (version == 90) return "sm_90a";
  if (version == 75 && lacks_tensor_cores(name)) return "sm_75:notensor";
  return fmt::format("sm_{}", version);
}

class PoolScratch final : public Scratch {
 public:
  PoolScratch(const Driver& driver, const Cuda& cuda, void* pool) : driver_(driver), cuda_(cuda), pool_(pool) {}

  std::uint64_t take(std::uint64_t bytes, void* stream) override {
    const RelaxedCapture relaxed(driver_);
    api::DeviceAddress address = 0;
    const api::Status status = cuda_.allocate_from_pool(&address, bytes, pool_, stream);
    if (status != 0) driver_.refuse(status, fmt::format("allocate {} bytes of scratch memory", bytes));
    return address;
  }

  void give_back(std::uint64_t address, void* stream) noexcept override {
    const RelaxedCapture relaxed(driver_);
    cuda_.free_in_stream(address, stream);
  }

 private:
  const Driver& driver_;
  const Cuda& cuda_;
  void* pool_;
};

class CudaDriver final : public Driver {
 public:
  CudaDriver() : Driver(DeviceKind::Cuda) { start({os::kWindows ? "nvcuda.dll" : "libcuda.so.1"}); }

  Visit enter(int device) override {
    // Asking for the id of no context is an error, which compute-sanitizer would report.
    void* context = nullptr;
    check(cuda_.current_context(&context), "tell the current context");
    // Nearly always it is the one that this thread found on this device last time.
    thread_local std::pair<int, unsigned long long> last = {-1, 0};
    unsigned long long id = 0;
    if (context != nullptr && cuda_.context_id != nullptr && cuda_.context_id(context, &id) == 0 &&
        last == std::pair(device, id)) {
      return {id};
    }

    Visit visit;
    int current = -1;
    if (context == nullptr || cuda_.context_device(&current) != 0 || current != handles_[device]) {
      context = primary_context(device);
      check(cuda_.push_context(context), "make a context current");
      visit.previous = 0;
    }
    // A handle can come back after its context is destroyed or reset, and an id cannot.
    id = reinterpret_cast<std::uintptr_t>(context);
    if (cuda_.context_id != nullptr) cuda_.context_id(context, &id);
    visit.context = id;
    last = {device, id};
    return visit;
  }

  void leave(const Visit& /*visit*/) noexcept override {
    void* popped = nullptr;
    cuda_.pop_context(&popped);
  }

  std::string explain(api::Status status) const override {
    const char* name = nullptr;
    const char* text = nullptr;
    if (cuda_.error_name(status, &name) != 0 || cuda_.error_text(status, &text) != 0 || !name || !text) {
      return fmt::format("error {}", status);
    }
    return fmt::format("{} ({})", text, name);
  }

  void* load_module(const Image& image) override {
    std::string log(4096, '\0');
    std::array options = {Cuda::kJitErrorLogBuffer, Cuda::kJitErrorLogBufferSize};
    std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
    void* module = nullptr;
    const api::Status status = cuda_.load_module(&module, image.code.c_str(), 2, options.data(), values.data());
    if (status == 0) return module;
    fail("the driver, which is for CUDA {}, could not load {} for {}: {}{}{}", version_text(info.version),
         image.format == CodeFormat::Ptx ? "PTX" : "a cubin", image.arch, explain(status), log[0] == '\0' ? "" : "\n",
         log.c_str());
  }

  void configure(void* function, const LaunchStep& step) override {
    if (step.shared_bytes > kSharedBytesWithoutOptIn) {
      check(cuda_.set_function_attribute(function, Cuda::kMaxDynamicSharedBytes, static_cast<int>(step.shared_bytes)),
            fmt::format("give `{}` {} bytes of shared memory", step.entry, step.shared_bytes));
    }
    if (step.cluster > kLargestPortableCluster) {
      check(cuda_.set_function_attribute(function, Cuda::kNonPortableClusterSizeAllowed, 1), "allow a large cluster");
    }
  }

  api::Status launch(void* function, const Cuda::LaunchConfig& config, void** parameters,
                     bool starts_early) const override {
    if (!starts_early || info.version < kGraphsWithEarlyStarts || cuda_.launch_with_attributes == nullptr)
      return Driver::launch(function, config, parameters, false);
    const Cuda::LaunchAttribute attribute;
    Cuda::LaunchConfig early = config;
    early.attributes = &attribute;
    early.attribute_count = 1;
    return cuda_.launch_with_attributes(&early, function, parameters, nullptr);
  }

  void encode(const TensorMap& map, std::span<const Bits> values, Cuda::TensorMap& encoded) override {
    if (cuda_.encode_tensor_map == nullptr) fail("this kernel needs a driver for CUDA 12 or later");
    const auto value_of = [&](Expr node) { return values[node]; };
    std::array<std::uint64_t, 5> extents = {};
    std::array<std::uint64_t, 5> strides = {};
    constexpr std::array<std::uint32_t, 5> steps = {1, 1, 1, 1, 1};
    std::ranges::transform(map.extents, extents.begin(), value_of);
    std::ranges::transform(map.byte_strides, strides.begin(), value_of);
    const int type = Cuda::kMapTypes.at(std::countr_zero(static_cast<unsigned>(map.element_bytes)));
    const int swizzle = map.swizzle_bytes == 128 ? Cuda::kMapSwizzle128 : map.swizzle_bytes / 32;
    const api::Status status = cuda_.encode_tensor_map(
        &encoded, type, static_cast<std::uint32_t>(map.extents.size()), reinterpret_cast<void*>(values[map.address]),
        extents.data(), strides.data(), map.box.data(), steps.data(), Cuda::kMapInterleaveNone, swizzle,
        Cuda::kMapPromoteTo128, Cuda::kMapFillWithZeros);
    if (status == 0) return;
    std::string axes;
    for (std::size_t i = 0; i < map.extents.size(); ++i) {
      axes +=
          fmt::format("; {} of {} by {} bytes", map.box[i], extents[i], i == 0 ? map.element_bytes : strides[i - 1]);
    }
    refuse(status,
           fmt::format("make a tensor map (at {:#x}; swizzle {}{})", values[map.address], map.swizzle_bytes, axes));
  }

  bool readdress(Cuda::TensorMap& encoded, Bits address) override {
    return cuda_.replace_map_address != nullptr &&
           cuda_.replace_map_address(&encoded, reinterpret_cast<void*>(address)) == 0;
  }

  // The driver's copy in two dimensions may refuse pitches that it did not choose, and the one in three does not.
  api::Status copy_rows(const RowCopy& copy, void* stream) override {
    require(cuda_.copy_in_stream != nullptr && cuda_.copy_box_in_stream != nullptr, "cuMemcpy3DAsync_v2");
    if (copy.rows == 1) return cuda_.copy_in_stream(copy.to, copy.from, copy.row_bytes, stream);
    const Cuda::BoxCopy box{.from = {.address = copy.from, .pitch = copy.from_pitch, .height = copy.rows},
                            .to = {.address = copy.to, .pitch = copy.to_pitch, .height = copy.rows},
                            .row_bytes = copy.row_bytes,
                            .rows = copy.rows};
    return cuda_.copy_box_in_stream(&box, stream);
  }

  api::Status copy(void* to, const void* from, std::size_t bytes) override {
    return cuda_.copy(reinterpret_cast<std::uintptr_t>(to), reinterpret_cast<std::uintptr_t>(from), bytes);
  }

  api::Status allocate_mapped(void** address, std::size_t bytes) override {
    require(cuda_.allocate_on_host != nullptr, "cuMemHostAlloc");
    return cuda_.allocate_on_host(address, bytes, Cuda::kHostMapped);
  }

  // The pool is Kiln's own, so that it can keep its memory between launches and leave the application's pool as it is.
  std::unique_ptr<Scratch> make_scratch(int device) override {
    int has_pools = 0;
    if (cuda_.create_pool != nullptr) cuda_.device_attribute(&has_pools, Cuda::kMemoryPoolsSupported, handles_[device]);
    void* pool = nullptr;
    const Cuda::PoolProperties properties{.location_id = device};
    if (has_pools == 0 || cuda_.create_pool(&pool, &properties) != 0) return Driver::make_scratch(device);
    std::uint64_t kept_bytes = info.devices[device].memory_bytes / 8;
    check(cuda_.set_pool_attribute(pool, Cuda::kPoolReleaseThreshold, &kept_bytes), "set up a memory pool");
    return std::make_unique<PoolScratch>(*this, cuda_, pool);
  }

 private:
  void bind(const os::Library& library) override {
    bind_table(library, cuda_);
    cuda_.driver_version(&info.version);
  }

  DeviceInfo describe(int device) override {
    int& handle = handles_.emplace_back(-1);
    check(cuda_.get_device(&handle, device), "find a device");
    const auto attribute = [&](int which) {
      int value = 0;
      check(cuda_.device_attribute(&value, which, handle), "describe a device");
      return value;
    };
    // These only refine a cost model, so a driver may decline to give them.
    const auto rate = [&](int which) {
      int value = 0;
      cuda_.device_attribute(&value, which, handle);
      return static_cast<double>(value);
    };
    std::array<char, 256> name = {};
    std::size_t memory = 0;
    check(cuda_.device_name(name.data(), name.size() - 1, handle), "describe a device");
    check(cuda_.device_memory(&memory, handle), "describe a device");
    const int capability = 10 * attribute(Cuda::kCapabilityMajor) + attribute(Cuda::kCapabilityMinor);
    return {.name = name.data(),
            .arch = best_arch(capability, name.data()),
            .processors = attribute(Cuda::kMultiprocessorCount),
            .memory_bytes = memory,
            .cache_bytes = static_cast<std::uint64_t>(attribute(Cuda::kL2CacheSize)),
            .integrated = attribute(Cuda::kIntegrated) != 0,
            .clock_mhz = rate(Cuda::kClockKilohertz) / 1e3,
            // Memory moves data on both edges of its clock.
            .memory_gb_per_second = 2 * rate(Cuda::kMemoryClockKilohertz) / 1e6 * rate(Cuda::kMemoryBusBits) / 8,
            .capability = capability};
  }

  // Never released: the application's runtime shares it, and at exit the driver may be gone first.
  void* primary_context(int device) {
    const std::scoped_lock lock(mutex_);
    void*& context = primary_contexts_[device];
    if (context == nullptr) check(cuda_.retain_primary_context(&context, handles_[device]), "open the device");
    return context;
  }

  Cuda cuda_ = {};
  std::vector<int> handles_;
  os::Mutex mutex_;
  std::map<int, void*> primary_contexts_;
};

}  // namespace

std::unique_ptr<Driver> open_cuda() { return std::make_unique<CudaDriver>(); }

}  // namespace kiln::driver

#include "runtime/device/gpu/gpu_launch.h"

#include <algorithm>
#include <atomic>
#include <forward_list>
#include <utility>

#include "runtime/abi/executor.h"
#include "runtime/device/gpu/tensor_maps.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {
namespace {

constexpr std::size_t kMaxEntryParameters = 1024;
constexpr std::size_t kMaxTensorMaps = 32;
constexpr Bits kMaxGridY = 65535;

Bits new_map_serials(const LaunchPlan& launch_plan) {
  static std::atomic<Bits> next = 1;
  return next.fetch_add(launch_plan.steps.size() * kMaxTensorMaps);
}

class StreamExecutor final : public Executor {
 public:
  StreamExecutor(const GpuDevice& device, const Module& module, Bits first_serial, const Call& call,
                 const LaunchOptions& options)
      : device_(device),
        driver_(device.driver()),
        module_(module),
        first_serial_(first_serial),
        call_(call),
        options_(options) {}
  ~StreamExecutor() override {
    if (scratch_ != 0) module_.scratch->give_back(scratch_, options_.stream);
  }

  int processors() override { return device_.info().processors; }
  std::uint64_t failure_word() override { return module_.failed_checks->address(call_.ignores_failures); }

  std::uint64_t workspace(std::uint64_t bytes) override {
    if (options_.scratch != nullptr) return callers_scratch(options_, bytes);
    return scratch_ = module_.scratch->take(bytes, options_.stream);
  }

  void clear(std::uint64_t address, std::uint64_t bytes) override {
    driver_.check(driver_.calls.set_bytes(address, 0, bytes, options_.stream), "clear memory");
    follows_launch_ = false;
  }

  void launch(std::size_t index, const LaunchStep& step, std::span<const Bits> values) override {
    const Bits grid_x = values[step.grid_x];
    const Bits grid_y = values[step.grid_y];
    // AMD counts a grid in threads.
    const bool is_amd = device_.info().device.kind == DeviceKind::Hip;
    if (grid_x > INT32_MAX || grid_y > kMaxGridY || (is_amd && grid_x * step.threads > UINT32_MAX)) {
      fail("`{}` would need {} by {} blocks, more than a launch can have", step.entry, grid_x, grid_y);
    }

    std::array<api::Cuda::TensorMap, kMaxTensorMaps> maps;
    std::array<void*, kMaxEntryParameters> parameters;
    encode_tensor_maps(driver_, first_serial_ + index * kMaxTensorMaps, step.tensor_maps, values, maps.data());
    std::size_t count = 0;
    for (; count < step.tensor_maps.size(); ++count) parameters[count] = &maps[count];
    // The driver reads as many low bytes as the parameter has.
    for (const Expr argument : step.arguments) parameters[count++] = const_cast<Bits*>(&values[argument]);

    const api::Cuda::LaunchConfig config{{static_cast<unsigned>(grid_x), static_cast<unsigned>(grid_y), 1},
                                         {static_cast<unsigned>(step.threads), 1, 1},
                                         step.shared_bytes,
                                         options_.stream};
    const api::Status status = driver_.launch(module_.functions[index], config, parameters.data(),
                                              std::exchange(follows_launch_, true) && step.may_start_early);
    if (status == 0) return;
    driver_.refuse(status,
                   fmt::format("launch `{}` on {} ({} by {} blocks of {} threads and {} shared bytes)", step.entry,
                               to_string(device_.info().device), grid_x, grid_y, step.threads, step.shared_bytes));
  }

 private:
  const GpuDevice& device_;
  Driver& driver_;
  const Module& module_;
  Bits first_serial_;
  const Call& call_;
  const LaunchOptions& options_;
  std::uint64_t scratch_ = 0;
  bool follows_launch_ = false;  // of this call: another's may still be writing the inputs
};

class Launcher final : public Runnable {
 public:
  Launcher(GpuDevice& device, Image image)
      : device_(device), image_(std::move(image)), first_serial_(new_map_serials(image_.launch_plan)) {
    module_in(device_.enter());
  }

  void run(const Call& call, const LaunchOptions& options) const override {
    const DeviceScope scope = device_.enter();
    const Module& module = module_in(scope);
    module.failed_checks->report(options.stream);
    StreamExecutor executor(device_, module, first_serial_, call, options);
    execute(image_.launch_plan, call, executor);
  }

  std::uint64_t prepare(const Call& call, const LaunchOptions& options) const override {
    const DeviceScope scope = device_.enter();
    Scratch& scratch = *module_in(scope).scratch;
    const std::uint64_t bytes = workspace_bytes(image_.launch_plan, call, device_.info().processors);
    if (bytes != 0 && options.scratch == nullptr && !is_capturing(device_.driver(), options.stream)) {
      scratch.give_back(scratch.take(bytes, options.stream), options.stream);
    }
    return bytes;
  }

 private:
  struct Loaded {
    std::uint64_t context;
    Module module;
    const Loaded* earlier;
  };

  // Nearly every application has one context for a device, so this list has one entry.
  const Module& module_in(const DeviceScope& scope) const {
    for (const Loaded* loaded = latest_.load(std::memory_order_acquire); loaded != nullptr; loaded = loaded->earlier) {
      if (loaded->context == scope.context()) return loaded->module;
    }
    const std::scoped_lock lock(mutex_);
    loaded_.push_front({scope.context(), device_.module_for(image_, scope), latest_.load()});
    latest_.store(&loaded_.front(), std::memory_order_release);
    return loaded_.front().module;
  }

  GpuDevice& device_;
  Image image_;
  Bits first_serial_;
  mutable os::Mutex mutex_;
  mutable std::forward_list<Loaded> loaded_;
  mutable std::atomic<const Loaded*> latest_ = nullptr;
};

void check_limits(const LaunchStep& step) {
  const auto is_well_formed = [](const TensorMap& map) {
    const std::size_t rank = map.extents.size();
    return rank <= kMaxTensorMapRank && map.byte_strides.size() + 1 == rank && map.box.size() == rank &&
           map.element_bytes <= 8 && std::has_single_bit(static_cast<unsigned>(map.element_bytes));
  };
  if (!std::ranges::all_of(step.tensor_maps, is_well_formed)) fail("`{}` has a malformed tensor map", step.entry);
  if (step.tensor_maps.size() > kMaxTensorMaps ||
      step.tensor_maps.size() + step.arguments.size() > kMaxEntryParameters) {
    fail("`{}` has more than {} tensor maps or {} parameters", step.entry, kMaxTensorMaps, kMaxEntryParameters);
  }
}

}  // namespace

std::shared_ptr<const Runnable> make_launcher(GpuDevice& device, Image image) {
  for (const auto& step : image.launch_plan.steps) {
    if (const auto* launch = std::get_if<LaunchStep>(&step)) check_limits(*launch);
  }
  return std::make_shared<Launcher>(device, std::move(image));
}

}  // namespace kiln::driver

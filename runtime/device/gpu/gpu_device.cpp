#include "runtime/device/gpu/gpu_device.h"

#include <algorithm>

#include "runtime/device/gpu/gpu_launch.h"
#include "runtime/support/fail.h"

namespace kiln::driver {
namespace {

class Event {
 public:
  explicit Event(const Driver& driver) : driver_(driver) {
    driver.check(driver.calls.create_event(&handle_, 0), "make an event");
  }
  ~Event() { driver_.calls.destroy_event(handle_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(void* stream) const { driver_.check(driver_.calls.record_event(handle_, stream), "record an event"); }

  double seconds_since(const Event& start) const {
    float milliseconds = 0;
    driver_.check(driver_.calls.synchronize_event(handle_), "finish the stream's work");
    driver_.check(driver_.calls.elapsed_time(&milliseconds, start.handle_, handle_), "read a timer");
    return milliseconds * 1e-3;
  }

 private:
  const Driver& driver_;
  void* handle_ = nullptr;
};

}  // namespace

std::shared_ptr<const Runnable> GpuDevice::load(Image image) {
  if (const auto reason = why_not_runnable(image, info())) {
    fail("{} ({}, {}) cannot run this code: {}", to_string(info().device), info().name, info().arch, *reason);
  }
  return make_launcher(*this, std::move(image));
}

Scratch& GpuDevice::scratch_in(const DeviceScope& scope) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Scratch>& scratch = contexts_[scope.context()].scratch;
  if (!scratch) {
    const RelaxedCapture relaxed(driver_);
    scratch = driver_.make_scratch(index_);
  }
  return *scratch;
}

Module GpuDevice::module_for(const Image& image, const DeviceScope& scope) {
  Scratch& scratch = scratch_in(scope);
  const std::scoped_lock lock(mutex_);
  const RelaxedCapture relaxed(driver_);
  Context& context = contexts_[scope.context()];
  if (!context.failed_checks) context.failed_checks = std::make_unique<FailedChecks>(driver_);
  context.failed_checks->add(image.launch_plan.checks);
  void*& handle = context.modules[{image.code, most_shared_bytes(image.launch_plan)}];
  if (handle == nullptr) handle = driver_.load_module(image);

  Module module{.scratch = &scratch, .failed_checks = context.failed_checks.get()};
  for (const auto& step : image.launch_plan.steps) {
    const auto* launch = std::get_if<LaunchStep>(&step);
    if (launch == nullptr) continue;
    void*& function = module.functions.emplace_back();
    driver_.check(driver_.calls.get_function(&function, handle, launch->entry.c_str()),
                  fmt::format("load `{}`", launch->entry));
    driver_.configure(function, *launch);
  }
  return module;
}

std::shared_ptr<void> GpuDevice::borrow(std::size_t bytes, void* stream) {
  // The context stays current until the memory is given back.
  const auto scope = std::make_shared<DeviceScope>(driver_, index_);
  Scratch& scratch = scratch_in(*scope);
  const std::uint64_t address = scratch.take(bytes, stream);
  return {reinterpret_cast<void*>(address),
          [scope, &scratch, address, stream](void* /*pointer*/) { scratch.give_back(address, stream); }};
}

void GpuDevice::copy_rows(const RowCopy& copy, void* stream) {
  const DeviceScope scope(driver_, index_);
  driver_.check(driver_.copy_rows(copy, stream), "copy memory");
}

bool GpuDevice::is_capturing(void* stream) {
  const DeviceScope scope(driver_, index_);
  return driver::is_capturing(driver_, stream);
}

std::shared_ptr<void> GpuDevice::allocate(std::size_t bytes) {
  const DeviceScope scope(driver_, index_);
  const RelaxedCapture relaxed(driver_);
  api::DeviceAddress address = 0;
  driver_.check(driver_.calls.allocate(&address, std::max<std::size_t>(bytes, 1)),
                fmt::format("allocate {} bytes on {}", bytes, to_string(info().device)));
  return own(reinterpret_cast<void*>(address),
             [this](void* memory) { return driver_.calls.free(reinterpret_cast<std::uintptr_t>(memory)); });
}

void GpuDevice::release(void* handle, const Release& how) const noexcept {
  try {
    const DeviceScope scope(driver_, index_);
    const RelaxedCapture relaxed(driver_);
    how(handle);
  } catch (const Error&) {
    // At exit the driver may have shut down, and the object gone with it.
  }
}

std::shared_ptr<void> GpuDevice::own(void* handle, Release how) const {
  return {handle, [this, how = std::move(how)](void* owned) { release(owned, how); }};
}

void GpuDevice::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(driver_, index_);
  driver_.check(driver_.copy(to, from, bytes), "finish the device's work and copy memory");
  synchronize(nullptr);
}

void GpuDevice::clear(void* address, std::size_t bytes, void* stream) {
  if (bytes == 0) return;
  const DeviceScope scope(driver_, index_);
  driver_.check(driver_.calls.set_bytes(reinterpret_cast<std::uintptr_t>(address), 0, bytes, stream), "clear memory");
}

void GpuDevice::synchronize(void* stream) {
  const DeviceScope scope(driver_, index_);
  driver_.check(driver_.calls.synchronize_stream(stream), "finish the stream's work");
  report_failed_checks(scope, stream);
}

void GpuDevice::report_failed_checks(const DeviceScope& scope, void* stream) {
  std::unique_lock lock(mutex_);
  FailedChecks* const failed_checks = contexts_[scope.context()].failed_checks.get();
  lock.unlock();
  if (failed_checks != nullptr) failed_checks->report(stream);
}

double GpuDevice::time(const std::function<void()>& work, void* stream) {
  const DeviceScope scope(driver_, index_);
  const Event start(driver_);
  const Event end(driver_);
  start.record(stream);
  work();
  end.record(stream);
  return end.seconds_since(start);
}

}  // namespace kiln::driver

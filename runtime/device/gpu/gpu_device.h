#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/device/gpu/driver.h"
#include "runtime/device/gpu/failed_checks.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {

/// An image's code in one context.
struct Module {
  std::vector<void*> functions;           ///< one for each `LaunchStep`
  Scratch* scratch = nullptr;             ///< the context's
  FailedChecks* failed_checks = nullptr;  ///< the context's
};

/// A GPU of either vendor.
class GpuDevice final : public DeviceApi {
 public:
  GpuDevice(Driver& driver, int index) : driver_(driver), index_(index) {}

  const DeviceInfo& info() const override { return driver_.info.devices[index_]; }
  std::shared_ptr<const Runnable> load(Image image) override;
  std::shared_ptr<void> borrow(std::size_t bytes, void* stream) override;
  void copy_rows(const RowCopy& copy, void* stream) override;
  bool is_capturing(void* stream) override;
  std::shared_ptr<void> allocate(std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void clear(void* address, std::size_t bytes, void* stream) override;
  void synchronize(void* stream) override;
  double time(const std::function<void()>& work, void* stream) override;

  Driver& driver() const { return driver_; }
  DeviceScope enter() const { return {driver_, index_}; }
  /// Throws `Error`, once, if a launch in the context of `scope` has failed a `require`.
  void report_failed_checks(const DeviceScope& scope, void* stream);

  using Release = std::function<api::Status(void*)>;
  /// Calls `how` on an object of the driver's as a destructor must: on any thread, in a capture, or at exit.
  void release(void* handle, const Release& how) const noexcept;
  /// Releases `handle` with the last copy of the pointer.
  std::shared_ptr<void> own(void* handle, Release how) const;

  /// Loads `image` in the context of `scope`, unless the same code is there already.
  Module module_for(const Image& image, const DeviceScope& scope);

 private:
  // Code is never unloaded, since launches in flight and captured graphs may outlive their `Kernel`.
  struct Context {
    std::map<std::pair<std::string, std::uint32_t>, void*> modules;  ///< by code and shared bytes
    std::unique_ptr<Scratch> scratch;
    std::unique_ptr<FailedChecks> failed_checks;
  };

  Scratch& scratch_in(const DeviceScope& scope);

  Driver& driver_;
  int index_;
  os::Mutex mutex_;
  std::map<std::uint64_t, Context> contexts_;
};

}  // namespace kiln::driver

#include "runtime/device/device.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "runtime/device/capture.h"
#include "runtime/device/cpu/module.h"
#include "runtime/device/gpu/gpu_device.h"
#include "runtime/device/host_device.h"
#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"
#include "runtime/support/os/process.h"
#include "runtime/target/switches.h"
#include "runtime/target/target.h"

namespace kiln {
namespace {

struct Vendor {
  DeviceKind kind;
  std::unique_ptr<driver::Driver> driver;
  std::vector<std::unique_ptr<DeviceApi>> devices;
  bool is_forgotten = false;
};

/// Drivers are one for each process, so this is too.
struct Machine {
  os::Mutex mutex;
  std::list<Vendor> vendors;
};

Machine& machine() {
  return immortal([] { return Machine(); });
}

const Vendor& vendor_of(DeviceKind kind) {
  const std::scoped_lock lock(machine().mutex);
  for (const Vendor& vendor : machine().vendors) {
    if (vendor.kind == kind && !vendor.is_forgotten) return vendor;
  }
  Vendor vendor{kind, kind == DeviceKind::Cuda ? driver::open_cuda() : driver::open_hip()};
  for (const DeviceInfo& info : vendor.driver->info.devices) {
    vendor.devices.push_back(std::make_unique<driver::GpuDevice>(*vendor.driver, info.device.index));
  }
  return machine().vendors.emplace_back(std::move(vendor));
}

/// The oldest driver that reads this PTX; 0 if it does not say.
int driver_for_ptx(std::string_view ptx) {
  constexpr std::string_view directive = ".version ";
  const std::size_t position = ptx.find(directive);
  if (position == std::string_view::npos) return 0;
  const std::string_view number = ptx.substr(position + directive.size(), 3);
  if (number.size() < 3 || number[1] != '.') return 0;
  const int major = number[0] - '0';
  const int minor = number[2] - '0';
  // PTX 7.x came with CUDA 11.x, and so on, except that CUDA 12.6 brought no new version.
  return (major + 4) * 1000 + (major == 8 && minor >= 6 ? minor + 1 : minor) * 10;
}

}  // namespace

DeviceApi& open_device(Device device) {
  if (device.kind == DeviceKind::Cpu) return host_device();
  const Vendor& vendor = vendor_of(device.kind);
  if (device.index >= 0 && device.index < std::ssize(vendor.devices)) return *vendor.devices[device.index];
  if (vendor.devices.empty()) fail("there is no device {}: {}", to_string(device), vendor.driver->info.problem);
  fail("there is no device {}: the last is {}", to_string(device), to_string(vendor.devices.back()->info().device));
}

void synchronize(Device device, void* stream) {
  expect_no_capture(device, "wait for a stream");
  if (stream == host_stream() && device.kind != DeviceKind::Cpu)
    fail("a stream of the CPU cannot serve {}", to_string(device));
  open_device(device).synchronize(stream);
}

const DriverInfo& find_driver(DeviceKind vendor) {
  ensure(vendor != DeviceKind::Cpu, "only GPUs have drivers");
  return vendor_of(vendor).driver->info;
}

void forget_drivers() {
  const std::scoped_lock lock(machine().mutex);
  for (Vendor& vendor : machine().vendors) vendor.is_forgotten = true;
}

std::uint32_t most_shared_bytes(const LaunchPlan& launch_plan) {
  std::uint32_t most = 0;
  for (const auto& step : launch_plan.steps) {
    if (const auto* launch = std::get_if<LaunchStep>(&step)) most = std::max(most, launch->shared_bytes);
  }
  return most;
}

std::optional<std::string> why_not_runnable(const Image& image, const DeviceInfo& device) {
  std::string built_for = fmt::format("it is built for {}", image.arch);
  if ((image.format == CodeFormat::CpuBlob) != (device.device.kind == DeviceKind::Cpu)) return built_for;
  if (image.format == CodeFormat::CpuBlob) return cpu::why_not_runnable(image);

  const Target code = parse_target(image.arch);
  const Target own = target_of(device);
  const bool is_ptx = image.format == CodeFormat::Ptx;
  if (!(is_ptx ? ptx_runs_on(code, own) : binary_runs_on(code, own))) return built_for;
  if (std::string reason = switch_against(code, own); !reason.empty()) return reason;
  if (const std::uint32_t needed = most_shared_bytes(image.launch_plan); std::cmp_greater(needed, own.shared_bytes)) {
    return fmt::format("it needs {} KiB of shared memory, and the limit is {} KiB", (needed + 1023) / 1024,
                       own.shared_bytes / 1024);
  }
  if (const int needed = is_ptx ? driver_for_ptx(image.code) : 0; needed > device.driver_version) {
    return fmt::format("its PTX needs a driver for CUDA {}, and this one is for {}", version_text(needed),
                       version_text(device.driver_version));
  }
  return std::nullopt;
}

Target target_of(const DeviceInfo& device) {
  try {
    return parse_target(device.arch);
  } catch (const Error& error) {
    fail("{} ({}) is not supported: {}", to_string(device.device), device.name, error.what());
  }
}

}  // namespace kiln

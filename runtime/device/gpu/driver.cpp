#include "runtime/device/gpu/driver.h"

#include "runtime/device/device_record.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {
namespace {

std::string_view title_of(DeviceKind vendor) { return vendor == DeviceKind::Cuda ? "CUDA driver" : "HIP runtime"; }

}  // namespace

void Driver::refuse(api::Status status, std::string_view action) const {
  os::wait_out_exit();  // A driver refuses all calls once `exit` has shut it down, and an uncaught error would abort.
  fail("the {} could not {}: {}", title_of(vendor_), action, explain(status));
}

void Driver::encode(const TensorMap& /*map*/, std::span<const Bits> /*values*/, api::Cuda::TensorMap& /*encoded*/) {
  fail("the {} has no tensor maps", title_of(vendor_));
}

void Driver::require(bool is_found, const char* symbol) {
  if (!is_found) fail("the driver is too old: it lacks {}", symbol);
}

void Driver::start(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const bool is_bare = os::folder_of(name).empty();
    if (!is_bare && !os::status(name)) continue;
    std::string problem;
    const std::optional<os::Library> library = os::Library::open(name, problem);
    if (!library) {
      const bool is_just_absent = is_bare && problem.starts_with(name + ":");
      if (!is_just_absent && info.problem.empty()) info.problem = problem;
      continue;
    }
    try {
      info = {.path = name};
      list_devices(*library);
    } catch (const Error& error) {
      info.problem = error.what();
    }
    return;
  }
  if (info.problem.empty()) info.problem = fmt::format("no {} was found", title_of(vendor_));
}

void Driver::list_devices(const os::Library& library) {
  calls.for_each([&](auto& member, const char* cuda_symbol, const char* hip_symbol) {
    const char* symbol = vendor_ == DeviceKind::Cuda ? cuda_symbol : hip_symbol;
    require(library.find(symbol, member), symbol);
  });
  streams.for_each([&](auto& member, const char* cuda_symbol, const char* hip_symbol) {
    const char* symbol = vendor_ == DeviceKind::Cuda ? cuda_symbol : hip_symbol;
    if (!library.find(symbol, member)) missing_for_streams = symbol;
  });
  if (std::string path = os::module_path(reinterpret_cast<void*>(calls.init)); !path.empty()) info.path = path;
  bind(library);

  int count = 0;
  api::Status status = calls.init(0);
  if (status == 0) status = calls.device_count(&count);
  if (status != api::kNoDevice) check(status, "start");
  if (count == 0) fail("the {} sees no device", title_of(vendor_));
  for (int index = 0; index < count; ++index) {
    DeviceInfo& device = info.devices.emplace_back();
    try {
      device = describe(index);
      device.arch = recorded_arch(device);
    } catch (const Error& error) {
      device.name = error.what();  // one broken card must not hide the others
      device.arch = "unknown";
    }
    device.device = {vendor_, index};
    device.driver_version = info.version;
    log_at(LogLevel::Info, "{} is {} ({})", to_string(device.device), device.name, device.arch);
  }
}

bool is_capturing(const Driver& driver, void* stream) {
  int capturing = 0;
  driver.check(driver.calls.is_capturing(stream, &capturing), "use the stream");
  return capturing != 0;
}

}  // namespace kiln::driver

#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "3rdparty/gpu_api.h"
#include "runtime/device/device.h"
#include "runtime/device/gpu/scratch.h"
#include "runtime/support/os/os.h"

namespace kiln::driver {

/// One vendor's library, loaded and started. What the vendors do alike is in `calls`, and the rest is virtual.
class Driver {
 public:
  /// What `enter` found or did.
  struct Visit {
    std::uint64_t context = 0;  ///< Tells this device's contexts apart, past and present.
    int previous = -1;          ///< not negative if `leave` has something to undo
  };

  virtual ~Driver() = default;

  /// Makes `device` current on this thread. A context that the caller has made current on it is kept.
  virtual Visit enter(int device) = 0;
  virtual void leave(const Visit& visit) noexcept = 0;

  virtual std::string explain(api::Status status) const = 0;
  /// Throws `Error`, saying that the driver could not do `action`, unless `status` is success.
  void check(api::Status status, std::string_view action) const {
    if (status != 0) refuse(status, action);
  }
  [[noreturn]] void refuse(api::Status status, std::string_view action) const;

  // These act on the current device.
  virtual void* load_module(const Image& image) = 0;
  virtual void configure(void* /*function*/, const LaunchStep& /*step*/) {}
  /// With `starts_early`, it may start before the kernel that precedes it in the stream has ended.
  virtual api::Status launch(void* function, const api::Cuda::LaunchConfig& config, void** parameters,
                             bool /*starts_early*/) const {
    return calls.launch(function, config.grid[0], config.grid[1], 1, config.block[0], 1, 1, config.shared_bytes,
                        config.stream, parameters, nullptr);
  }
  virtual void encode(const TensorMap& map, std::span<const Bits> values, api::Cuda::TensorMap& encoded);
  /// Points an encoded map at another tensor of the same shape, which costs less than encoding. False if it cannot.
  virtual bool readdress(api::Cuda::TensorMap& /*encoded*/, Bits /*address*/) { return false; }
  /// Whether an event, recorded on `stream` outside any capture, is known to be over. Asking spoils no capture.
  virtual bool is_over(void* event, void* /*stream*/) const { return calls.query_event(event) == 0; }
  virtual api::Status copy_rows(const RowCopy& copy, void* stream) = 0;
  virtual api::Status copy(void* to, const void* from, std::size_t bytes) = 0;
  /// Pinned host memory, which the device's kernels reach at the same address.
  virtual api::Status allocate_mapped(void** address, std::size_t bytes) = 0;
  virtual std::unique_ptr<Scratch> make_scratch(int device) { return make_recycling_scratch(*this, {vendor_, device}); }

  api::Common calls = {};
  api::Streams streams = {};
  const char* missing_for_streams = nullptr;  ///< a symbol of `streams` that the library lacks
  DriverInfo info;

 protected:
  explicit Driver(DeviceKind vendor) : vendor_(vendor) {}

  /// Opens the first library of `names` that loads and lists its devices, or else sets `info.problem`.
  void start(const std::vector<std::string>& names);
  /// Finds the vendor's own entry points, and the version. Throws `Error` if one is missing.
  virtual void bind(const os::Library& library) = 0;
  virtual DeviceInfo describe(int device) = 0;

  template <typename Table>
  static void bind_table(const os::Library& library, Table& table) {
    table.for_each([&](auto& member, const char* symbol) { require(library.find(symbol, member), symbol); },
                   [&](auto& member, const char* symbol) { library.find(symbol, member); });
  }
  static void require(bool is_found, const char* symbol);

 private:
  void list_devices(const os::Library& library);

  DeviceKind vendor_;
};

/// Each gives a driver even if the machine has none; its `info` then says so.
std::unique_ptr<Driver> open_cuda();
std::unique_ptr<Driver> open_hip();

/// Keeps a device current while it lives.
class DeviceScope {
 public:
  DeviceScope(Driver& driver, int device) : driver_(driver), visit_(driver.enter(device)) {}
  ~DeviceScope() {
    if (visit_.previous >= 0) driver_.leave(visit_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  std::uint64_t context() const { return visit_.context; }

 private:
  Driver& driver_;
  Driver::Visit visit_;
};

/// While it lives, this thread may allocate, load and ask about events without spoiling any graph being captured.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(driver) { driver.calls.exchange_capture_mode(&mode_); }
  ~RelaxedCapture() { driver_.calls.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const Driver& driver_;
  int mode_ = api::kCaptureModeRelaxed;
};

bool is_capturing(const Driver& driver, void* stream);

}  // namespace kiln::driver

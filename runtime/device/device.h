#pragma once

// The machine's devices. No driver is loaded until one of its devices is asked for.

#include <kiln/device.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/abi/image.h"
#include "runtime/launch/variant_source.h"
#include "runtime/target/target.h"

namespace kiln {

/// Rows of bytes to copy within one device, or between it and the host. Each lies a pitch after the one before.
struct RowCopy {
  static constexpr std::uint64_t kMaxPitch = INT32_MAX;  ///< CUDA's

  std::uint64_t to = 0;
  std::uint64_t from = 0;
  std::uint64_t row_bytes = 0;
  std::uint64_t rows = 1;
  std::uint64_t to_pitch = 0;
  std::uint64_t from_pitch = 0;
};

/// What Kiln does with one device. Every call leaves the calling thread's current GPU context as it was.
class DeviceApi {
 public:
  virtual ~DeviceApi() = default;

  virtual const DeviceInfo& info() const = 0;
  /// Throws `Error` if the device cannot run the image.
  virtual std::shared_ptr<const Runnable> load(Image image) = 0;

  // These serve copies, such as those of a launch's inputs. They act in stream order, and the stream may be being
  // captured.

  /// Scratch memory at a multiple of 256, given back with the last copy of the pointer.
  virtual std::shared_ptr<void> borrow(std::size_t bytes, void* stream) = 0;
  virtual void copy_rows(const RowCopy& copy, void* stream) = 0;
  virtual bool is_capturing(void* stream) = 0;

  // The rest serves buffers, the command and the tuner.

  /// Memory at a multiple of 256, freed with the last copy of the pointer.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Each side may be on the host or on this device. Follows the work on the default stream, and waits for the copy.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// In stream order.
  virtual void clear(void* address, std::size_t bytes, void* stream = nullptr) = 0;
  /// Waits for the stream, and then throws `Error` if a launch on this device has failed a `require`.
  virtual void synchronize(void* stream = nullptr) = 0;
  /// The seconds that the device spends on what `work` puts on `stream`. Waits for it.
  virtual double time(const std::function<void()>& work, void* stream = nullptr) = 0;
};

/// Throws `Error` if there is no such device. The result lives as long as the process.
DeviceApi& open_device(Device device);

/// One vendor's driver, as found on this machine.
struct DriverInfo {
  std::string path;                 ///< empty if there is no driver
  std::string problem;              ///< why there are no devices, if there are none
  int version = 0;                  ///< as `DeviceInfo::driver_version`
  std::vector<DeviceInfo> devices;  ///< with the unsupported ones, whose `arch` `parse_target` refuses
};

/// Makes no context, and does not throw for a driver that is missing or broken.
const DriverInfo& find_driver(DeviceKind vendor);

/// Makes the next call look for drivers and devices anew. What earlier calls gave stays valid.
void forget_drivers();

/// Throws `Error` for a GPU that Kiln does not support.
Target target_of(const DeviceInfo& device);

/// Why `device` cannot run `image`, such as "it is built for sm_120a"; nothing if it can.
std::optional<std::string> why_not_runnable(const Image& image, const DeviceInfo& device);

/// Of any one step.
std::uint32_t most_shared_bytes(const LaunchPlan& launch_plan);

}  // namespace kiln

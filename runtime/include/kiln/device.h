#pragma once

// Memory, streams, events and graphs, alike on NVIDIA, AMD and the CPU, with no vendor's header or library.
//
// Copies of a `Buffer`, `Stream`, `Event` or `Graph` are cheap and share the one object, which goes with the last.

#include <kiln/kernel.h>
#include <kiln/view.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace kiln {

struct DeviceInfo {
  Device device;
  std::string name;                ///< the maker's
  std::string arch;                ///< the target that suits it best, such as `sm_90a`, `gfx942` or `cpu`
  int processors = 0;              ///< multiprocessors, compute units or CPU threads
  std::uint64_t memory_bytes = 0;  ///< 0 for the host
  std::uint64_t cache_bytes = 0;   ///< of L2; 0 if not known
  int driver_version = 0;          ///< CUDA's form: 12040 is 12.4; 0 for the host
  bool integrated = false;
  double clock_mhz = 0;  ///< boosted; 0 if not known, as is the next
  double memory_gb_per_second = 0;
  int capability = 0;  ///< of an NVIDIA GPU: 86 is 8.6
};

/// The GPUs that Kiln supports, NVIDIA's and then AMD's, and last the CPU. A missing driver is no error.
std::vector<DeviceInfo> devices();

/// The first device that can run `KILN_ARCH`, if that is set. Otherwise the first GPU, or else the CPU.
Device default_device();

/// `cpu`, `cuda:0` or `hip:1`.
std::string to_string(Device device);

/// A row-major tensor that owns its memory, at a multiple of 256 bytes. Views of it do not keep it alive.
class Buffer : public View {
 public:
  Buffer() = default;
  /// Holds zeros.
  Buffer(Device where, DType element_type, const Dims& shape);
  /// Holds a copy of `source`, made as by `kiln::copy`.
  Buffer(Device where, const View& source);

  // There is no move, which would leave a view of memory that it no longer owns.
  Buffer(const Buffer&) = default;
  Buffer& operator=(const Buffer&) = default;

  /// The address of the first element, on the buffer's device.
  void* address() const { return memory_.get(); }

 private:
  std::shared_ptr<void> memory_;
};

/// A point in a stream's work, from `Stream::record`.
class Event {
 public:
  /// Whether the work before it has finished.
  bool is_done() const;
  /// Waits for that work, and throws `Error` as `Stream::synchronize` does.
  void synchronize() const;
  /// Waits for both, which must be of one device, and gives the time between them on its clock.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;
  struct State;
  explicit Event(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const;

  std::shared_ptr<const State> state_;
};

/// Work that `Stream::capture` has recorded, with its addresses, shapes and scalars.
class Graph {
 public:
  /// Holds no graph until one is assigned.
  Graph() = default;
  explicit operator bool() const { return state_ != nullptr; }

 private:
  friend class Stream;
  struct State;

  std::shared_ptr<State> state_;
};

/// A queue of work on one device. A GPU does the work in order, some time later. The CPU does it at once.
class Stream {
 public:
  /// A new stream. It runs beside other streams, but in order with the device's default stream.
  explicit Stream(Device device);
  /// Uses the application's `cudaStream_t`, `CUstream` or `hipStream_t` without owning it. Null is the default stream.
  static Stream borrow(Device device, void* handle);

  Device device() const;
  /// For `LaunchOptions::stream` and, on a GPU, for the vendor's own API.
  void* handle() const;

  /// Calls `kernel` on this stream. Takes `Argument`s and, last if at all, a `LaunchOptions`.
  template <detail::CallItem... Items>
  void launch(const Kernel& kernel, const Items&... items) const {
    const detail::PackedCall<Items...> call(items...);
    launch(kernel, call.arguments(), call.options);
  }
  void launch(const Kernel& kernel, std::span<const Argument> arguments, const LaunchOptions& options = {}) const;

  /// Copies between views of one shape and type, with any strides, which may overlap. Unless both are on this stream's
  /// GPU, the copy has finished when the call returns, so host memory may be read or reused at once.
  void copy(const View& to, const View& from) const;
  /// Sets every element to zero.
  void clear(const View& tensor) const;

  Event record() const;
  /// Makes later work wait for `event`. The host waits only if that is another device's.
  void wait(const Event& event) const;
  /// Waits for the work so far, and throws `Error` if a launch on this device has failed a `require`.
  void synchronize() const;

  /// Records what `work` puts on this stream, and runs none of it. `work` must not wait for the device. A `Buffer` that
  /// it destroys lives on with the graph; all other memory must outlast the replays.
  Graph capture(const std::function<void()>& work) const;
  /// Queues a graph of this device, on a GPU for about the cost of one launch.
  void replay(const Graph& graph) const;

 private:
  friend class Event;
  struct State;
  explicit Stream(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const;

  std::shared_ptr<const State> state_;
};

/// As `Stream::copy`, after all the work on the default stream and on those that Kiln made. It waits for the copy.
void copy(const View& to, const View& from);

}  // namespace kiln

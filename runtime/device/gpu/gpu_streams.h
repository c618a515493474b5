#pragma once

// The driver's streams, events and graphs, for applications that have no vendor's API of their own.

#include <functional>
#include <memory>

#include "runtime/device/device.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {

class GpuDevice;
class GpuGraph;

/// Makes and uses those of one GPU. Every call leaves the calling thread's current context as it was.
class GpuStreams {
 public:
  /// An object of the driver's, destroyed with the last copy of the pointer.
  using Handle = std::shared_ptr<void>;

  /// Throws `Error` if there is no such GPU.
  explicit GpuStreams(Device device);

  /// In order with the default stream, so that a launch that names no stream is in no race.
  Handle create_stream() const;
  /// Waits for no other work and spoils no capture.
  void clear_now(void* address, std::size_t bytes) const;

  Handle record(void* stream) const;
  void wait(void* stream, void* event) const;
  bool is_done(void* event) const;
  void synchronize_event(void* event) const;
  double seconds_between(void* start, void* end) const;

  std::unique_ptr<GpuGraph> capture(void* stream, const std::function<void()>& work) const;

 private:
  GpuDevice& device_;
};

/// An executable graph.
class GpuGraph {
 public:
  GpuGraph(GpuDevice& device, GpuStreams::Handle executable);
  /// Waits for its replays, which ROCm before 6.2 does not.
  ~GpuGraph();
  GpuGraph(const GpuGraph&) = delete;
  GpuGraph& operator=(const GpuGraph&) = delete;

  /// Each follows the one before, on whatever stream, since they share scratch memory.
  void replay(void* stream);

 private:
  GpuDevice& device_;
  GpuStreams::Handle executable_;
  GpuStreams::Handle replayed_;  ///< an event after the latest replay
  os::Mutex mutex_;
};

}  // namespace kiln::driver

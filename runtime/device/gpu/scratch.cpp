#include "runtime/device/gpu/scratch.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "runtime/device/capture.h"
#include "runtime/device/gpu/driver.h"
#include "runtime/launch/binding.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {
namespace {

class RecyclingScratch final : public Scratch {
 public:
  RecyclingScratch(Driver& driver, Device device) : driver_(driver), device_(device), calls_(driver.calls) {}

  std::uint64_t take(std::uint64_t bytes, void* stream) override {
    const RelaxedCapture relaxed(driver_);
    if (is_capturing(driver_, stream)) return allocate_for_graph(bytes);

    const std::scoped_lock lock(mutex_);
    for (Buffer& buffer : buffers_) {
      if (buffer.is_taken || buffer.bytes < bytes || (buffer.stream != stream && !is_idle(buffer))) continue;
      // An equal handle need not be the same stream: each thread has its own default one.
      driver_.check(calls_.wait_for_event(stream, buffer.done, 0), "wait for scratch memory");
      buffer.is_taken = true;
      return buffer.address;
    }
    free_outgrown();
    const std::int64_t with_room_to_grow = round_up_to_significant_bits(static_cast<std::int64_t>(bytes), 2);
    Buffer buffer{.bytes = static_cast<std::uint64_t>(with_room_to_grow)};
    buffer.address = allocate(buffer.bytes);
    if (const api::Status status = calls_.create_event(&buffer.done, api::kEventDisableTiming); status != 0) {
      calls_.free(buffer.address);
      driver_.refuse(status, "make an event");
    }
    return buffers_.emplace_back(buffer).address;
  }

  void give_back(std::uint64_t address, void* stream) noexcept override {
    const std::scoped_lock lock(mutex_);
    const auto buffer = std::ranges::find(buffers_, address, &Buffer::address);
    if (buffer == buffers_.end()) return;
    buffer->stream = stream;
    buffer->is_taken = calls_.record_event(buffer->done, stream) != 0;
  }

 private:
  struct Buffer {
    std::uint64_t address = 0;
    std::uint64_t bytes = 0;
    void* done = nullptr;    ///< an event after its last launch
    void* stream = nullptr;  ///< of that launch
    bool is_taken = true;
  };

  bool is_idle(const Buffer& buffer) const { return !buffer.is_taken && driver_.is_over(buffer.done, buffer.stream); }

  std::uint64_t allocate(std::uint64_t bytes) const {
    api::DeviceAddress address = 0;
    const api::Status status = calls_.allocate(&address, bytes);
    if (status != 0) driver_.refuse(status, fmt::format("allocate {} bytes of scratch memory", bytes));
    return address;
  }

  // A graph may be replayed at any time, so its buffer is its own: for good, unless it is Kiln's graph.
  std::uint64_t allocate_for_graph(std::uint64_t bytes) const {
    Capture* const capture = Capture::on(device_);
    if (capture == nullptr) return allocate(bytes);
    return reinterpret_cast<std::uintptr_t>(capture->memory.emplace_back(open_device(device_).allocate(bytes)).get());
  }

  // Any buffer that is idle now was too small for this launch, and the new one will serve in its place.
  void free_outgrown() {
    std::erase_if(buffers_, [this](const Buffer& buffer) {
      if (!is_idle(buffer)) return false;
      calls_.free(buffer.address);
      calls_.destroy_event(buffer.done);
      return true;
    });
  }

  Driver& driver_;
  Device device_;
  const api::Common& calls_;
  os::Mutex mutex_;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::unique_ptr<Scratch> make_recycling_scratch(Driver& driver, Device device) {
  return std::make_unique<RecyclingScratch>(driver, device);
}

}  // namespace kiln::driver

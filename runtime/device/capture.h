#pragma once

// What a thread keeps while it is inside `Stream::capture`.

#include <kiln/kernel.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace kiln {

/// The handle of every stream of the CPU, whose work is done at once and so needs no queue.
inline void* host_stream() { return reinterpret_cast<void*>(UINTPTR_MAX); }

/// While it lives, it is its thread's capture.
class Capture {
 public:
  /// Throws `Error` if the thread has one already.
  explicit Capture(Device where);
  ~Capture();
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  /// Null if there is none.
  static Capture* current();
  /// The same, if it is of `device`.
  static Capture* on(Device device);

  const Device device;
  const std::uint64_t serial;                 ///< never 0
  std::vector<std::function<void()>> steps;   ///< on the CPU, where they are the graph
  std::vector<std::shared_ptr<void>> memory;  ///< what must live as long as the graph
};

/// The same object. If the last copy of the pointer goes during a capture, the graph takes it over: memory may be in
/// the graph, and waiting to destroy it could spoil the capture.
template <typename T>
std::shared_ptr<T> outliving_captures(std::shared_ptr<T> object) {
  T* const address = object.get();
  return {address, [object = std::move(object)](T* /*address*/) mutable {
            if (Capture* capture = Capture::current()) capture->memory.push_back(std::move(object));
          }};
}

/// Throws `Error` if this thread is capturing on `device`. A GPU's driver would refuse `action` then, and so the CPU
/// does too.
void expect_no_capture(Device device, std::string_view action);

/// Throws `Error` if an argument is a tensor on another device than its stream.
void expect_on(Device device, const Kernel& kernel, std::span<const Argument> arguments);

/// Runs the launch, or adds it to the thread's capture.
void launch_on_host_stream(const Kernel& kernel, std::span<const Argument> arguments, LaunchOptions options);

}  // namespace kiln

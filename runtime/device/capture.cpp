#include "runtime/device/capture.h"

#include <atomic>

#include "runtime/device/device.h"
#include "runtime/launch/binding.h"
#include "runtime/launch/kept_launch.h"
#include "runtime/support/fail.h"

namespace kiln {
namespace {

thread_local Capture* current_capture = nullptr;
std::atomic<std::uint64_t> next_serial = 1;

}  // namespace

Capture::Capture(Device where) : device(where), serial(next_serial++) {
  if (current_capture != nullptr) fail("this thread is capturing a graph already");
  current_capture = this;
}

Capture::~Capture() { current_capture = nullptr; }

Capture* Capture::current() { return current_capture; }

Capture* Capture::on(Device device) {
  return current_capture != nullptr && current_capture->device == device ? current_capture : nullptr;
}

void expect_no_capture(Device device, std::string_view action) {
  if (Capture::on(device) != nullptr) fail("cannot {} while capturing a graph on {}", action, to_string(device));
}

void expect_on(Device device, const Kernel& kernel, std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    const View* tensor = std::get_if<View>(&argument.value);
    if (tensor == nullptr || tensor->device == device) continue;
    fail("{}: a tensor is on {}, but the stream is on {}", kernel.name(), to_string(tensor->device), to_string(device));
  }
}

void launch_on_host_stream(const Kernel& kernel, std::span<const Argument> arguments, LaunchOptions options) {
  expect_on({}, kernel, arguments);
  options.stream = nullptr;
  Capture* const capture = Capture::on({});
  if (capture == nullptr) return kernel.launch(arguments, options);

  // As on a GPU, it is the capture that meets a mistake and that compiles.
  bind_arguments(kernel.source()->signature(), arguments, options);
  kernel.prepare(arguments, options);
  const KeptLaunch kept({kernel, {arguments.begin(), arguments.end()}, options});
  capture->steps.emplace_back([kept] { kept.kernel.launch(kept.arguments, kept.options); });
}

}  // namespace kiln

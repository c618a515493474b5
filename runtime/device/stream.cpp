// The public streams, events and graphs. On a GPU they are the driver's. On the CPU work is done at once, an event is a
// time, and a graph is a list of calls. Both refuse the same things, so a program that is right on one is on the other.

#include <kiln/device.h>

#include <chrono>
#include <optional>

#include "runtime/device/capture.h"
#include "runtime/device/copy.h"
#include "runtime/device/device.h"
#include "runtime/device/gpu/gpu_streams.h"
#include "runtime/support/fail.h"

namespace kiln {

using driver::GpuStreams;

struct Stream::State {
  explicit State(Device where) : device(where.kind == DeviceKind::Cpu ? Device() : where) {
    if (device.kind != DeviceKind::Cpu) gpu.emplace(device);
  }

  /// Copies `from` or, with none, zeros.
  void fill(const View& to, const std::optional<View>& from) const {
    const View* const source = from ? &*from : nullptr;
    if (gpu && to.device == Device() && (!from || from->device == Device())) {
      kiln::synchronize(device, handle);  // A replay may still be copying to or from this memory.
      return copy_on_stream(to, source, {}, nullptr);
    }
    if (to.device != device && (!from || from->device != device)) {
      fail("a stream on {} cannot {} {}", to_string(device),
           from ? fmt::format("copy from {} to", to_string(from->device)) : "clear memory on", to_string(to.device));
    }
    if (gpu) return copy_on_stream(to, source, device, handle);
    if (from && from->device != to.device) {
      expect_no_capture(device, "copy to or from a GPU");
      return kiln::copy(to, *from);
    }
    const auto step = [to, from] { copy_on_stream(to, from ? &*from : nullptr, {}, nullptr); };
    Capture* const capture = Capture::on(device);
    if (capture == nullptr) return step();
    check_copy(to, source);
    capture->steps.emplace_back(step);
  }

  Device device;
  std::optional<GpuStreams> gpu;
  void* handle = host_stream();
  GpuStreams::Handle owned;
};

struct Event::State {
  void expect_real(std::string_view action) const {
    if (capture != 0) fail("cannot {}: it was recorded in a capture, where it only orders streams", action);
    expect_no_capture(stream->device, action);
  }

  std::shared_ptr<const Stream::State> stream;  // ROCm reads an event's stream, so that must outlive it
  std::uint64_t capture = 0;                    // the serial of the one that it was recorded in
  GpuStreams::Handle handle;
  std::chrono::steady_clock::time_point time;
};

struct Graph::State {
  Device device;
  std::vector<std::shared_ptr<void>> memory;
  std::vector<std::function<void()>> steps;
  std::unique_ptr<driver::GpuGraph> gpu;  // goes first, and waits for its replays before the memory is freed
};

namespace {

std::uint64_t capture_serial(Device device) {
  const Capture* capture = Capture::on(device);
  return capture != nullptr ? capture->serial : 0;
}

}  // namespace

const Event::State& Event::state() const {
  if (!state_) fail("this Event has been moved from");
  return *state_;
}

bool Event::is_done() const {
  state().expect_real("ask about an event");
  return !state_->handle || state_->stream->gpu->is_done(state_->handle.get());
}

void Event::synchronize() const {
  state().expect_real("wait for an event");
  if (state_->handle) state_->stream->gpu->synchronize_event(state_->handle.get());
}

double Event::seconds_since(const Event& start) const {
  const Stream::State& stream = *state().stream;
  if (const Device other = start.state().stream->device; other != stream.device)
    fail("the events are on {} and {}, which have different clocks", to_string(other), to_string(stream.device));
  start.synchronize();
  synchronize();
  if (stream.gpu) return stream.gpu->seconds_between(start.state_->handle.get(), state_->handle.get());
  return std::chrono::duration<double>(state_->time - start.state_->time).count();
}

Stream::Stream(Device device) {
  const auto made = std::make_shared<State>(device);
  if (made->gpu) {
    made->owned = outliving_captures(made->gpu->create_stream());
    made->handle = made->owned.get();
  }
  state_ = made;
}

Stream Stream::borrow(Device device, void* handle) {
  auto made = std::make_shared<State>(device);
  if (made->gpu && handle == host_stream()) fail("a stream of the CPU cannot serve {}", to_string(device));
  if (made->gpu) made->handle = handle;
  return Stream(std::move(made));
}

const Stream::State& Stream::state() const {
  if (!state_) fail("this Stream has been moved from");
  return *state_;
}

Device Stream::device() const { return state().device; }

void* Stream::handle() const { return state().handle; }

void Stream::launch(const Kernel& kernel, std::span<const Argument> arguments, const LaunchOptions& options) const {
  expect_on(device(), kernel, arguments);
  if (options.stream != nullptr && options.stream != handle())
    fail("{}: the launch is on one stream, and its options name another", kernel.name());
  LaunchOptions on_this = options;
  on_this.stream = handle();
  kernel.launch(arguments, on_this);
}

void Stream::copy(const View& to, const View& from) const { state().fill(to, from); }

void Stream::clear(const View& tensor) const { state().fill(tensor, std::nullopt); }

Event Stream::record() const {
  Event::State event{.stream = state_, .capture = capture_serial(device()), .time = std::chrono::steady_clock::now()};
  if (state_->gpu) event.handle = state_->gpu->record(handle());
  return Event(std::make_shared<const Event::State>(std::move(event)));
}

void Stream::wait(const Event& event) const {
  const Event::State& awaited = event.state();
  if (awaited.capture != capture_serial(device()))
    fail("a stream can wait only for an event of the same capture, or outside a capture for one from outside");
  if (awaited.stream->device != device()) return event.synchronize();
  if (state_->gpu) state_->gpu->wait(handle(), awaited.handle.get());
}

void Stream::synchronize() const { kiln::synchronize(device(), handle()); }

Graph Stream::capture(const std::function<void()>& work) const {
  if (!work) fail("there is no work to capture");
  if (state().gpu && handle() == nullptr) fail("the default stream cannot be captured; make a Stream of your own");
  Graph graph;
  graph.state_ = outliving_captures(std::make_shared<Graph::State>());
  graph.state_->device = device();
  Capture capture(device());
  if (state_->gpu) {
    graph.state_->gpu = state_->gpu->capture(handle(), work);
  } else {
    work();
  }
  graph.state_->steps = std::move(capture.steps);
  graph.state_->memory = std::move(capture.memory);
  return graph;
}

void Stream::replay(const Graph& graph) const {
  if (!graph) fail("this Graph is empty: get one from Stream::capture");
  if (graph.state_->device != device())
    fail("a stream on {} cannot replay a graph of {}", to_string(device()), to_string(graph.state_->device));
  expect_no_capture(device(), "replay a graph");
  if (graph.state_->gpu) return graph.state_->gpu->replay(handle());
  for (const std::function<void()>& step : graph.state_->steps) step();
}

void copy(const View& to, const View& from) {
  const Stream stream = Stream::borrow(to.device.kind != DeviceKind::Cpu ? to.device : from.device, nullptr);
  expect_no_capture(stream.device(), "wait for a copy");
  stream.copy(to, from);
  if (to.device == from.device) stream.synchronize();
}

}  // namespace kiln

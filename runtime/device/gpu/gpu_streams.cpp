#include "runtime/device/gpu/gpu_streams.h"

#include <mutex>

#include "runtime/device/gpu/gpu_device.h"
#include "runtime/support/fail.h"

namespace kiln::driver {
namespace {

using Handle = GpuStreams::Handle;

const api::Streams& streams_of(const Driver& driver) {
  if (driver.missing_for_streams != nullptr) fail("the driver is too old: it lacks {}", driver.missing_for_streams);
  return driver.streams;
}

Handle create_stream(const GpuDevice& device, unsigned flags) {
  const Driver& driver = device.driver();
  void* stream = nullptr;
  driver.check(streams_of(driver).create_stream(&stream, flags), "make a stream");
  return device.own(stream, driver.streams.destroy_stream);
}

Handle create_event(const GpuDevice& device, unsigned flags) {
  const Driver& driver = device.driver();
  void* event = nullptr;
  driver.check(driver.calls.create_event(&event, flags), "make an event");
  return device.own(event, driver.calls.destroy_event);
}

}  // namespace

GpuStreams::GpuStreams(Device device) : device_(dynamic_cast<GpuDevice&>(open_device(device))) {}

Handle GpuStreams::create_stream() const {
  const DeviceScope scope = device_.enter();
  return driver::create_stream(device_, 0);
}

void GpuStreams::clear_now(void* address, std::size_t bytes) const {
  const DeviceScope scope = device_.enter();
  const Driver& driver = device_.driver();
  const RelaxedCapture relaxed(driver);
  const Handle stream = driver::create_stream(device_, api::kStreamNonBlocking);
  device_.clear(address, bytes, stream.get());
  driver.check(driver.calls.synchronize_stream(stream.get()), "clear memory");
}

Handle GpuStreams::record(void* stream) const {
  const DeviceScope scope = device_.enter();
  Handle event = create_event(device_, 0);
  device_.driver().check(device_.driver().calls.record_event(event.get(), stream), "record an event");
  return event;
}

void GpuStreams::wait(void* stream, void* event) const {
  const DeviceScope scope = device_.enter();
  device_.driver().check(device_.driver().calls.wait_for_event(stream, event, 0), "make a stream wait for an event");
}

bool GpuStreams::is_done(void* event) const {
  const DeviceScope scope = device_.enter();
  const api::Status status = device_.driver().calls.query_event(event);
  if (status != api::kNotReady) device_.driver().check(status, "ask about an event");
  return status == 0;
}

void GpuStreams::synchronize_event(void* event) const {
  const DeviceScope scope = device_.enter();
  device_.driver().check(device_.driver().calls.synchronize_event(event), "finish the stream's work");
  device_.report_failed_checks(scope, nullptr);
}

double GpuStreams::seconds_between(void* start, void* end) const {
  const DeviceScope scope = device_.enter();
  float milliseconds = 0;
  device_.driver().check(device_.driver().calls.elapsed_time(&milliseconds, start, end), "read a timer");
  return milliseconds * 1e-3;
}

std::unique_ptr<GpuGraph> GpuStreams::capture(void* stream, const std::function<void()>& work) const {
  const DeviceScope scope = device_.enter();
  const Driver& driver = device_.driver();
  const api::Streams& calls = streams_of(driver);
  // In this mode other threads may go on allocating and waiting.
  driver.check(calls.begin_capture(stream, api::kCaptureModeThreadLocal), "begin a capture");
  void* graph = nullptr;
  try {
    work();
  } catch (...) {
    if (calls.end_capture(stream, &graph) == 0) calls.destroy_graph(graph);
    throw;
  }
  driver.check(calls.end_capture(stream, &graph), "end the capture");
  const Handle recorded = device_.own(graph, calls.destroy_graph);
  void* executable = nullptr;
  driver.check(calls.instantiate_graph(&executable, graph, 0), "make the graph executable");
  return std::make_unique<GpuGraph>(device_, device_.own(executable, calls.destroy_executable));
}

GpuGraph::GpuGraph(GpuDevice& device, Handle executable)
    : device_(device), executable_(std::move(executable)), replayed_(create_event(device, api::kEventDisableTiming)) {}

GpuGraph::~GpuGraph() { device_.release(replayed_.get(), device_.driver().calls.synchronize_event); }

void GpuGraph::replay(void* stream) {
  const DeviceScope scope = device_.enter();
  const Driver& driver = device_.driver();
  device_.report_failed_checks(scope, stream);
  const std::scoped_lock lock(mutex_);
  driver.check(driver.calls.wait_for_event(stream, replayed_.get(), 0), "replay a graph");
  driver.check(driver.streams.launch_graph(executable_.get(), stream), "replay a graph");
  driver.check(driver.calls.record_event(replayed_.get(), stream), "record an event");
}

}  // namespace kiln::driver

// A fake HIP runtime, with the device properties of ROCm 6 and later.

#include <cstring>

#include "tests/runtime/fake/machine.h"

using namespace kiln::fake;

namespace {

/// Each device has one context, for good.
Context current() { return {hip_device(), static_cast<unsigned long long>(hip_device()) + 1}; }

template <typename T, typename Value>
int give(T* result, Value value) {
  *result = static_cast<T>(value);
  return 0;
}

}  // namespace

extern "C" {

int hipInit(unsigned /*flags*/) { return start(machine().amd); }
int hipRuntimeGetVersion(int* version) { return give(version, 60342134); }
const char* hipGetErrorName(int status) { return status == 2 ? "hipErrorOutOfMemory" : "hipErrorFake"; }
int hipGetLastError() { return 0; }

int hipGetDeviceCount(int* count) { return give(count, machine().amd.size()); }
int hipGetDevice(int* device) { return give(device, hip_device()); }
int hipSetDevice(int device) { return give(&hip_device(), device); }
int hipGetDevicePropertiesR0600(void* properties, int device) {
  const Gpu& gpu = machine().amd.at(device);
  if (gpu.is_broken) return kInvalidValue;
  auto* bytes = static_cast<char*>(properties);
  const auto put = [&](std::size_t offset, auto value) { std::memcpy(bytes + offset, &value, sizeof value); };
  std::memset(bytes, 0, 1472);
  gpu.name.copy(bytes, 255);
  put(288, std::uint64_t{16} << 30);
  put(388, gpu.processors);
  put(396, int{gpu.integrated});
  put(616, 4 << 20);
  gpu.arch.copy(bytes + 1160, 255);
  return 0;
}

int hipModuleLoadData(void** module, const void* /*image*/) {
  const Context context = current();
  return load(&context, module);
}
int hipModuleGetFunction(void** function, void* module, const char* name) {
  return get_function(function, module, name, 64 * 1024);
}
int hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned /*grid_z*/, unsigned block_x,
                          unsigned /*block_y*/, unsigned /*block_z*/, unsigned shared_bytes, void* stream,
                          void** parameters, void** /*extra*/) {
  const Context context = current();
  return launch(&context,
                {static_cast<Function*>(function), context.device, grid_x, grid_y, block_x, shared_bytes, parameters},
                stream);
}

int hipMalloc(void** address, std::size_t bytes) {
  const Context context = current();
  return allocate(&context, address, bytes);
}
int hipHostMalloc(void** address, std::size_t bytes, unsigned /*flags*/) { return hipMalloc(address, bytes); }
int hipFree(void* address) { return release(address); }
int hipMemcpy(void* to, const void* from, std::size_t bytes, int /*kind*/) {
  std::memcpy(to, from, bytes);
  return 0;
}
int hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int /*kind*/, void* stream) {
  return copy_rows(to, bytes, from, bytes, bytes, 1, stream);
}
int hipMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t row_bytes,
                     std::size_t rows, int /*kind*/, void* stream) {
  return copy_rows(to, to_pitch, from, from_pitch, row_bytes, rows, stream);
}
int hipMemsetD8Async(void* address, unsigned char value, std::size_t bytes, void* stream) {
  const Context context = current();
  return set_bytes(&context, address, value, bytes, stream);
}

int hipStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  const Context context = current();
  return create_stream(&context, stream);
}
int hipStreamDestroy(void* /*stream*/) { return destroy_handle(); }
int hipStreamBeginCapture(void* stream, int /*mode*/) { return begin_capture(stream); }
int hipStreamEndCapture(void* stream, void** graph) { return end_capture(stream, graph); }
int hipGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  return instantiate_graph(executable, graph);
}
int hipGraphLaunch(void* executable, void* stream) { return launch_graph(executable, stream); }
int hipGraphDestroy(void* /*graph*/) { return destroy_handle(); }
int hipGraphExecDestroy(void* /*executable*/) { return destroy_handle(); }
int hipStreamSynchronize(void* stream) { return synchronize_stream(stream); }
int hipStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) { return wait_for_event(stream, event); }
int hipStreamIsCapturing(void* stream, int* capturing) { return is_capturing(stream, capturing); }
int hipThreadExchangeStreamCaptureMode(int* mode) { return exchange_capture_mode(mode); }
int hipEventCreateWithFlags(void** event, unsigned /*flags*/) { return create_event(event); }
int hipEventDestroy(void* /*event*/) { return destroy_handle(); }
int hipEventRecord(void* event, void* stream) { return record_event(event, stream); }
int hipEventQuery(void* event) {
  constexpr int captured_event = 907;
  Stream* stream = *static_cast<Stream**>(event);
  if (stream == nullptr || !stream->is_capturing) return query_event(event);
  stream->is_invalidated = true;
  return captured_event;
}
int hipEventSynchronize(void* /*event*/) { return 0; }
int hipEventElapsedTime(float* milliseconds, void* /*start*/, void* /*end*/) { return give(milliseconds, 2); }
}

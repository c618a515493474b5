// A fake CUDA driver. A tensor map is encoded as its arguments: the address, the rank, the swizzle, the type, and then
// the extents from word 4 and the strides from word 9.

#include <algorithm>
#include <cstring>

#include "tests/runtime/fake/machine.h"

using namespace kiln::fake;

namespace {

using Address = std::uint64_t;

Context* current() { return context_stack().empty() ? nullptr : context_stack().back(); }
void* pointer(Address address) { return reinterpret_cast<void*>(address); }
void** pointer(Address* address) { return reinterpret_cast<void**>(address); }

template <typename T, typename Value>
int give(T* result, Value value) {
  *result = static_cast<T>(value);
  return 0;
}

int no_context() {
  const std::scoped_lock lock(machine().mutex);
  ++machine().questions_of_no_context;
  return kInvalidContext;
}

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) { return start(machine().nvidia); }
int cuDriverGetVersion(int* version) { return give(version, machine().cuda_version); }
int cuGetErrorName(int status, const char** name) {
  return give(name, status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : "CUDA_ERROR_FAKE");
}
int cuGetErrorString(int status, const char** text) { return give(text, status == 2 ? "out of memory" : "it failed"); }

int cuDeviceGetCount(int* count) { return give(count, machine().nvidia.size()); }
int cuDeviceGet(int* device, int ordinal) {
  return machine().nvidia.at(ordinal).is_broken ? kInvalidValue : give(device, ordinal);
}
int cuDeviceGetName(char* name, int capacity, int device) {
  std::strncpy(name, machine().nvidia.at(device).name.c_str(), capacity);
  return 0;
}
int cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) { return give(bytes, std::size_t{8} << 30); }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const Gpu& gpu = machine().nvidia.at(device);
  const int version = std::stoi(gpu.arch.substr(3));
  switch (attribute) {
    case 16: return give(value, gpu.processors);
    case 18: return give(value, gpu.integrated);
    case 38: return give(value, 4 << 20);
    case 75: return give(value, version / 10);
    case 76: return give(value, version % 10);
    case 115: return give(value, gpu.has_pools);
    default: return kInvalidValue;
  }
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  const std::scoped_lock lock(machine().mutex);
  Context*& primary = machine().primary_contexts[device];
  if (primary == nullptr) primary = machine().new_context(device);
  return give(context, primary);
}
int cuCtxGetCurrent(void** context) { return give(context, current()); }
int cuCtxGetDevice(int* device) { return current() == nullptr ? no_context() : give(device, current()->device); }
int cuCtxGetId(void* context, unsigned long long* id) {
  const Context* asked = context != nullptr ? static_cast<Context*>(context) : current();
  return asked == nullptr ? no_context() : give(id, asked->id);
}
int cuCtxPushCurrent_v2(void* context) {
  context_stack().push_back(static_cast<Context*>(context));
  return 0;
}
int cuCtxPopCurrent_v2(void** context) {
  *context = current();
  if (*context == nullptr) return kInvalidContext;
  context_stack().pop_back();
  return 0;
}

int cuModuleLoadDataEx(void** module, const void* image, unsigned /*count*/, int* /*options*/, void** /*values*/) {
  const std::scoped_lock lock(machine().mutex);
  machine().last_text = static_cast<const char*>(image);
  return load(current(), module);
}
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return get_function(function, module, name, 48 * 1024);
}
int cuFuncSetAttribute(void* function, int attribute, int value) {
  return attribute == 8 ? give(&static_cast<Function*>(function)->shared_limit, value) : 0;
}
int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned /*grid_z*/, unsigned block_x,
                   unsigned /*block_y*/, unsigned /*block_z*/, unsigned shared_bytes, void* stream, void** parameters,
                   void** /*extra*/) {
  const Context* context = current();
  if (context == nullptr) return kInvalidContext;
  return launch(context,
                {static_cast<Function*>(function), context->device, grid_x, grid_y, block_x, shared_bytes, parameters},
                stream);
}

int cuTensorMapEncodeTiled(void* map, int type, std::uint32_t rank, void* address, const std::uint64_t* extents,
                           const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* /*steps*/,
                           int /*interleave*/, int swizzle, int /*promotion*/, int /*fill*/) {
  if (reinterpret_cast<Address>(map) % 64 != 0 || reinterpret_cast<Address>(address) % 16 != 0) return kInvalidValue;
  for (std::uint32_t i = 0; i < rank; ++i) {
    if (extents[i] == 0 || box[i] == 0 || box[i] > 256 || (i > 0 && strides[i - 1] % 16 != 0)) return kInvalidValue;
  }
  auto* words = static_cast<std::uint64_t*>(map);
  words[0] = reinterpret_cast<Address>(address);
  words[1] = rank;
  words[2] = swizzle;
  words[3] = type;
  std::copy_n(extents, rank, words + 4);
  std::copy_n(strides, rank - 1, words + 9);
  const std::scoped_lock lock(machine().mutex);
  ++machine().maps_encoded;
  return 0;
}

int cuTensorMapReplaceAddress(void* map, void* address) {
  if (reinterpret_cast<Address>(map) % 64 != 0 || reinterpret_cast<Address>(address) % 16 != 0) return kInvalidValue;
  return give(static_cast<std::uint64_t*>(map), reinterpret_cast<Address>(address));
}

int cuMemAlloc_v2(Address* address, std::size_t bytes) { return allocate(current(), pointer(address), bytes); }
int cuMemHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return allocate(current(), address, bytes);
}
int cuMemFree_v2(Address address) { return release(pointer(address)); }
int cuMemcpy(Address to, Address from, std::size_t bytes) {
  std::memcpy(pointer(to), pointer(from), bytes);
  return 0;
}
int cuMemcpyAsync(Address to, Address from, std::size_t bytes, void* stream) {
  if (current() == nullptr) return kInvalidContext;
  return copy_rows(pointer(to), bytes, pointer(from), bytes, bytes, 1, stream);
}
// Each side of a `CUDA_MEMCPY3D` takes 11 words, with its address in word 6 and its pitch in word 9.
int cuMemcpy3DAsync_v2(const std::uint64_t* words, void* stream) {
  if (current() == nullptr) return kInvalidContext;
  if (words[24] != 1) return kInvalidValue;
  return copy_rows(pointer(words[17]), words[20], pointer(words[6]), words[9], words[22], words[23], stream);
}
int cuMemsetD8Async(Address address, unsigned char value, std::size_t bytes, void* stream) {
  return set_bytes(current(), pointer(address), value, bytes, stream);
}
int cuMemPoolCreate(void** pool, const void* /*properties*/) { return give(pool, &machine()); }
int cuMemPoolSetAttribute(void* /*pool*/, int /*attribute*/, void* /*value*/) { return 0; }
int cuMemAllocFromPoolAsync(Address* address, std::size_t bytes, void* /*pool*/, void* stream) {
  return allocate_in_stream(pointer(address), bytes, stream);
}
int cuMemFreeAsync(Address address, void* stream) {
  note("free", stream);
  const bool is_in_graph = stream != nullptr && static_cast<Stream*>(stream)->graph != nullptr;
  return is_in_graph ? 0 : release(pointer(address));  // Every replay uses the same address.
}

int cuStreamCreate(void** stream, unsigned /*flags*/) { return create_stream(current(), stream); }
int cuStreamDestroy_v2(void* /*stream*/) { return destroy_handle(); }
int cuStreamBeginCapture_v2(void* stream, int /*mode*/) { return begin_capture(stream); }
int cuStreamEndCapture(void* stream, void** graph) { return end_capture(stream, graph); }
int cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  return instantiate_graph(executable, graph);
}
int cuGraphLaunch(void* executable, void* stream) { return launch_graph(executable, stream); }
int cuGraphDestroy(void* /*graph*/) { return destroy_handle(); }
int cuGraphExecDestroy(void* /*executable*/) { return destroy_handle(); }
int cuStreamSynchronize(void* stream) { return synchronize_stream(stream); }
int cuStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) { return wait_for_event(stream, event); }
int cuStreamIsCapturing(void* stream, int* capturing) { return is_capturing(stream, capturing); }
int cuThreadExchangeStreamCaptureMode(int* mode) { return exchange_capture_mode(mode); }
int cuEventCreate(void** event, unsigned /*flags*/) { return create_event(event); }
int cuEventDestroy_v2(void* /*event*/) { return destroy_handle(); }
int cuEventRecord(void* event, void* stream) { return record_event(event, stream); }
int cuEventQuery(void* event) { return query_event(event); }
int cuEventSynchronize(void* /*event*/) { return 0; }
int cuEventElapsedTime(float* milliseconds, void* /*start*/, void* /*end*/) { return give(milliseconds, 2); }
}

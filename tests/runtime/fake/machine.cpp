#include "tests/runtime/fake/machine.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <sstream>
#include <utility>

namespace kiln::fake {
namespace {

constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;
constexpr int kInvalidHandle = 400;
constexpr int kNotReady = 600;
constexpr int kUnsafeDuringCapture = 900;
constexpr int kRelaxed = 2;
constexpr std::size_t kMemoryBytes = std::size_t{1} << 30;

thread_local int capture_mode = 0;
std::atomic<bool> has_seen_capture = false;

void install(Machine& into, const Gpu& gpu) { (gpu.arch.starts_with("gfx") ? into.amd : into.nvidia).push_back(gpu); }

Machine* from_environment() {
  auto* result = new Machine;
  result->keeps_log = false;
  const char* text = std::getenv("KILN_FAKE_GPUS");
  std::istringstream list(text != nullptr ? text : "");
  for (std::string arch; std::getline(list, arch, ',');) install(*result, {arch});
  return result;
}

Machine*& current_machine() {
  static Machine* current = from_environment();
  return current;
}

Graph* graph_of(void* stream) { return stream != nullptr ? static_cast<Stream*>(stream)->graph : nullptr; }

/// By reference unless a graph keeps it, so that a warm launch allocates nothing here either.
template <typename Work>
int enqueue(const char* action, void* stream, const Work& work) {
  return graph_of(stream) != nullptr ? note(action, stream, work) : note(action, stream, std::cref(work));
}

void* new_memory(std::size_t bytes) {
  std::vector<char> block(bytes + 256, '\x55');
  void* address = block.data();
  std::size_t room = block.size();
  std::align(256, bytes, address, room);
  machine().memory[address] = std::move(block);
  return address;
}

}  // namespace

Context* Machine::new_context(int device) {
  static std::atomic<unsigned long long> next_id = 1000;
  const std::scoped_lock lock(mutex);
  return &contexts.emplace_back(Context{device, next_id++});
}

Machine& machine() { return *current_machine(); }

void reset(const std::vector<Gpu>& gpus) {
  delete std::exchange(current_machine(), new Machine);
  for (const Gpu& gpu : gpus) install(machine(), gpu);
  context_stack().clear();
  hip_device() = 0;
  has_seen_capture = false;
}

std::vector<Context*>& context_stack() {
  // A real driver's stack outlives the thread's destructors, so this one must.
  static auto& stacks = *new std::deque<std::vector<Context*>>;
  static std::mutex mutex;
  thread_local std::vector<Context*>* const stack = [] {
    const std::scoped_lock lock(mutex);
    return &stacks.emplace_back();
  }();
  return *stack;
}

int& hip_device() {
  thread_local int device = 0;
  return device;
}

int start(const std::vector<Gpu>& gpus) {
  ++machine().starts;
  return gpus.empty() ? kNoDevice : machine().start_status;
}

int load(const Context* context, void** module) {
  if (context == nullptr) return kInvalidContext;
  const std::scoped_lock lock(machine().mutex);
  if (machine().load_status != 0) return machine().load_status;
  ++machine().loads;
  *module = reinterpret_cast<void*>(static_cast<std::uintptr_t>(context->id));
  return 0;
}

int get_function(void** function, void* module, const char* name, unsigned shared_limit) {
  const std::scoped_lock lock(machine().mutex);
  *function = &machine().functions.emplace_back(Function{name, reinterpret_cast<std::uintptr_t>(module), shared_limit});
  return 0;
}

int launch(const Context* context, const Launch& launch, void* stream) {
  if (context == nullptr) return kInvalidContext;
  if (launch.function->context != context->id) return kInvalidHandle;
  if (launch.shared_bytes > launch.function->shared_limit || launch.grid_x == 0 || launch.grid_y == 0) {
    return kInvalidValue;
  }
  if (machine().launch_status != 0) return machine().launch_status;
  if (machine().on_launch) machine().on_launch(launch);
  return machine().keeps_log ? note(("launch " + launch.function->name).c_str(), stream) : 0;
}

int allocate(const Context* context, void** address, std::size_t bytes) {
  if (context == nullptr) return kInvalidContext;
  if (has_seen_capture && capture_mode != kRelaxed) return kUnsafeDuringCapture;
  if (bytes > kMemoryBytes) return kOutOfMemory;
  const std::scoped_lock lock(machine().mutex);
  *address = new_memory(bytes);
  if (machine().keeps_log) machine().log.emplace_back("allocate");
  return 0;
}

int allocate_in_stream(void** address, std::size_t bytes, void* stream) {
  if (bytes > kMemoryBytes) return kOutOfMemory;
  const std::scoped_lock lock(machine().mutex);
  *address = new_memory(bytes);
  return note("allocate", stream);
}

int release(void* address) {
  const std::scoped_lock lock(machine().mutex);
  return machine().memory.erase(address) == 1 ? 0 : kInvalidValue;
}

int set_bytes(const Context* context, void* address, unsigned char value, std::size_t bytes, void* stream) {
  if (context == nullptr) return kInvalidContext;
  const std::scoped_lock lock(machine().mutex);
  return enqueue("clear", stream, [=] { std::memset(address, value, bytes); });
}

int copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t row_bytes,
              std::size_t rows, void* stream) {
  if (row_bytes > to_pitch || row_bytes > from_pitch) return kInvalidValue;
  return enqueue("copy", stream, [=] {
    for (std::size_t row = 0; row < rows; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch,
                  row_bytes);
  });
}

int note(const char* action, void* stream, const std::function<void()>& work) {
  const std::scoped_lock lock(machine().mutex);
  if (Graph* graph = graph_of(stream)) {
    graph->emplace_back(action, work);
    return 0;
  }
  if (work) work();
  if (!machine().keeps_log) return 0;
  machine().log.push_back(action + (" on " + (stream != nullptr ? static_cast<Stream*>(stream)->name : "default")));
  return 0;
}

int create_stream(const Context* context, void** stream) {
  if (context == nullptr) return kInvalidContext;
  const std::scoped_lock lock(machine().mutex);
  ++machine().live_handles;
  *stream = &machine().streams.emplace_back(Stream{"stream" + std::to_string(machine().streams.size())});
  return 0;
}

int synchronize_stream(void* stream) {
  return graph_of(stream) != nullptr ? kUnsafeDuringCapture : note("synchronize", stream);
}

// A stream joins a capture by waiting for one of its events.
int wait_for_event(void* stream, void* event) {
  const std::scoped_lock lock(machine().mutex);
  if (Graph* graph = graph_of(*static_cast<Stream**>(event))) {
    static_cast<Stream*>(stream)->graph = graph;
    static_cast<Stream*>(stream)->is_capturing = true;
  }
  return note("wait", stream);
}

int begin_capture(void* stream) {
  if (stream == nullptr || graph_of(stream) != nullptr) return kUnsafeDuringCapture;
  const std::scoped_lock lock(machine().mutex);
  static_cast<Stream*>(stream)->graph = &machine().graphs.emplace_back();
  static_cast<Stream*>(stream)->is_capturing = has_seen_capture = true;
  return 0;
}

int end_capture(void* stream, void** graph) {
  const std::scoped_lock lock(machine().mutex);
  *graph = graph_of(stream);
  if (*graph == nullptr) return kInvalidValue;
  for (Stream& each : machine().streams) {
    if (each.graph == *graph) each = {each.name};
  }
  has_seen_capture = false;
  ++machine().live_handles;
  return 0;
}

int instantiate_graph(void** executable, void* graph) {
  const std::scoped_lock lock(machine().mutex);
  ++machine().live_handles;
  *executable = graph;
  return 0;
}

int launch_graph(void* executable, void* stream) {
  for (const auto& [action, work] : *static_cast<Graph*>(executable)) note(action.c_str(), stream, work);
  return 0;
}

int destroy_handle() {
  const std::scoped_lock lock(machine().mutex);
  --machine().live_handles;
  return 0;
}

int is_capturing(void* stream, int* capturing) {
  *capturing = stream != nullptr && static_cast<Stream*>(stream)->is_capturing ? 1 : 0;
  if (*capturing != 0) has_seen_capture = true;
  return 0;
}

int exchange_capture_mode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int create_event(void** event) {
  const std::scoped_lock lock(machine().mutex);
  ++machine().live_handles;
  *event = &machine().events.emplace_back(nullptr);
  return 0;
}

int record_event(void* event, void* stream) {
  const std::scoped_lock lock(machine().mutex);
  *static_cast<Stream**>(event) = static_cast<Stream*>(stream);
  return note("record", stream);
}

int query_event(void* event) {
  const std::scoped_lock lock(machine().mutex);
  const Stream* stream = *static_cast<Stream**>(event);
  return stream != nullptr && stream->is_busy ? kNotReady : 0;
}

}  // namespace kiln::fake

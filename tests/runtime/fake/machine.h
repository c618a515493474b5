#pragma once

// The machine that the fake CUDA driver and the fake HIP runtime play. It runs no code: it checks what a real driver
// would, and writes down what it is asked. Device memory is the host's.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace kiln::fake {

struct Gpu {
  std::string arch;  ///< `sm_86` or `gfx90a:xnack-`, which also says whose it is
  std::string name = "Fake GPU";
  int processors = 100;
  bool integrated = false;
  bool has_pools = true;
  bool is_broken = false;  ///< It is counted, and every question about it fails.
};

/// A CUDA context, or a HIP device.
struct Context {
  int device = 0;
  unsigned long long id = 0;
};

/// What a capture has recorded: each step's name for the log, and what it does.
using Graph = std::vector<std::pair<std::string, std::function<void()>>>;

struct Stream {
  std::string name;
  bool is_capturing = false;
  bool is_busy = false;         ///< Its events are not complete.
  bool is_invalidated = false;  ///< A call has spoiled its capture.
  Graph* graph = nullptr;       ///< where its work goes, if the capture was begun through the driver
};

struct Function {
  std::string name;
  unsigned long long context = 0;
  unsigned shared_limit = 0;
};

struct Launch {
  const Function* function;
  int device;
  unsigned grid_x;
  unsigned grid_y;
  unsigned threads;
  unsigned shared_bytes;
  void** parameters;
};

struct Machine {
  std::vector<Gpu> nvidia;
  std::vector<Gpu> amd;
  int cuda_version = 13000;
  int start_status = 0;   ///< what `cuInit` and `hipInit` give, if there are devices
  int load_status = 0;    ///< what loading code gives
  int launch_status = 0;  ///< what a launch gives
  std::function<void(const Launch&)> on_launch;

  bool keeps_log = true;
  /// Such as `launch gemm on main`; the default stream is `default`.
  std::vector<std::string> log;
  int starts = 0;
  int loads = 0;
  int maps_encoded = 0;
  int live_handles = 0;             ///< streams, events and graphs that were made and not destroyed
  int questions_of_no_context = 0;  ///< compute-sanitizer reports each as an error
  std::string last_text;            ///< the code that CUDA last loaded, up to its first zero
  std::map<int, Context*> primary_contexts;

  std::recursive_mutex mutex;
  std::deque<Context> contexts;
  std::deque<Function> functions;
  std::deque<Stream> streams;  ///< those made through the driver: `stream0`, `stream1` and so on
  std::deque<Graph> graphs;
  std::deque<Stream*> events;  ///< the stream on which each was last recorded
  std::map<void*, std::vector<char>> memory;

  Context* new_context(int device);
};

/// Starts as `KILN_FAKE_GPUS` says: architectures, split by commas.
Machine& machine();
/// Forgets everything, and installs `gpus`.
void reset(const std::vector<Gpu>& gpus);

/// This thread's stack of CUDA contexts, and its HIP device.
std::vector<Context*>& context_stack();
int& hip_device();

// What the two libraries do alike. Each gives a status, and `context` is the current one.
inline constexpr int kInvalidValue = 1;
inline constexpr int kInvalidContext = 201;
int start(const std::vector<Gpu>& gpus);
int load(const Context* context, void** module);
int get_function(void** function, void* module, const char* name, unsigned shared_limit);
int launch(const Context* context, const Launch& launch, void* stream);
int allocate(const Context* context, void** address, std::size_t bytes);
int allocate_in_stream(void** address, std::size_t bytes, void* stream);
int release(void* address);
int set_bytes(const Context* context, void* address, unsigned char value, std::size_t bytes, void* stream);
int copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t row_bytes,
              std::size_t rows, void* stream);
/// Does `work` and logs `action`, or adds both to the stream's graph.
int note(const char* action, void* stream, const std::function<void()>& work = {});
int create_stream(const Context* context, void** stream);
int synchronize_stream(void* stream);
int wait_for_event(void* stream, void* event);
int begin_capture(void* stream);
int end_capture(void* stream, void** graph);
int instantiate_graph(void** executable, void* graph);
int launch_graph(void* executable, void* stream);
int destroy_handle();
int is_capturing(void* stream, int* capturing);
int exchange_capture_mode(int* mode);
int create_event(void** event);
int record_event(void* event, void* stream);
int query_event(void* event);

}  // namespace kiln::fake

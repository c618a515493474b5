// The C API for devices, their memory and their streams.

#include <kiln/device.h>

#include "runtime/launch/c_api.h"

using namespace kiln::c_api;

struct kiln_buffer {
  explicit kiln_buffer(const kiln::Buffer& from) : buffer(from) {}
  kiln::Buffer buffer;
};

struct kiln_stream {
  explicit kiln_stream(kiln::Stream from) : stream(std::move(from)) {}
  kiln::Stream stream;
};

struct kiln_event {
  explicit kiln_event(kiln::Event from) : event(std::move(from)) {}
  kiln::Event event;
};

struct kiln_graph {
  explicit kiln_graph(kiln::Graph from) : graph(std::move(from)) {}
  kiln::Graph graph;
};

namespace {

kiln_device_info info_of(const kiln::DeviceInfo& info) {
  kiln_device_info result = {.kind = static_cast<kiln_device_kind>(info.device.kind),
                             .index = info.device.index,
                             .processors = info.processors,
                             .memory_bytes = info.memory_bytes};
  info.name.copy(result.name, sizeof result.name - 1);
  info.arch.copy(result.arch, sizeof result.arch - 1);
  return result;
}

const kiln::Stream& stream_of(const kiln_stream* stream) { return required(stream, "stream")->stream; }
const kiln::Event& event_of(const kiln_event* event) { return required(event, "event")->event; }

}  // namespace

kiln_status kiln_devices(kiln_device_info* devices, size_t capacity, size_t* count) {
  return guarded([&] {
    const std::vector<kiln::DeviceInfo> all = kiln::devices();
    *required(count, "count") = all.size();
    for (std::size_t i = 0; i < std::min(capacity, all.size()); ++i) required(devices, "devices")[i] = info_of(all[i]);
  });
}

kiln_status kiln_default_device(kiln_device_info* result) {
  return guarded([&] {
    const std::vector<kiln::DeviceInfo> all = kiln::devices();
    *required(result, "result") = info_of(*std::ranges::find(all, kiln::default_device(), &kiln::DeviceInfo::device));
  });
}

kiln_status kiln_buffer_create(kiln_device_kind kind, int index, kiln_dtype dtype, int rank, const int64_t* extents,
                               kiln_buffer** result) {
  return create(result, [&] {
    const kiln::View shape = tensor_of(kiln_on(kiln_tensor(nullptr, dtype, rank, extents, nullptr), kind, index));
    return kiln::Buffer(shape.device, shape.type, shape.extents);
  });
}

kiln_argument kiln_buffer_tensor(const kiln_buffer* buffer) {
  return buffer != nullptr ? argument_of(buffer->buffer) : kiln_absent();
}

void kiln_buffer_free(kiln_buffer* buffer) { delete buffer; }

kiln_status kiln_stream_create(kiln_device_kind kind, int index, kiln_stream** result) {
  return create(result, [&] { return kiln::Stream(device_from(kind, index)); });
}

kiln_status kiln_stream_borrow(kiln_device_kind kind, int index, void* handle, kiln_stream** result) {
  return create(result, [&] { return kiln::Stream::borrow(device_from(kind, index), handle); });
}

void* kiln_stream_handle(const kiln_stream* stream) { return stream != nullptr ? stream->stream.handle() : nullptr; }

kiln_status kiln_stream_launch(const kiln_stream* stream, const kiln_kernel* kernel, const kiln_argument* arguments,
                               size_t count, const kiln_launch_options* options) {
  return guarded([&] {
    stream_of(stream).launch(required(kernel, "kernel")->kernel, Arguments(arguments, count).all(),
                             options_from(options));
  });
}

kiln_status kiln_stream_copy(const kiln_stream* stream, kiln_argument to, kiln_argument from) {
  return guarded([&] { stream_of(stream).copy(tensor_of(to), tensor_of(from)); });
}

kiln_status kiln_stream_clear(const kiln_stream* stream, kiln_argument tensor) {
  return guarded([&] { stream_of(stream).clear(tensor_of(tensor)); });
}

kiln_status kiln_stream_record(const kiln_stream* stream, kiln_event** result) {
  return create(result, [&] { return stream_of(stream).record(); });
}

kiln_status kiln_stream_wait(const kiln_stream* stream, const kiln_event* event) {
  return guarded([&] { stream_of(stream).wait(event_of(event)); });
}

kiln_status kiln_stream_synchronize(const kiln_stream* stream) {
  return guarded([&] { stream_of(stream).synchronize(); });
}

kiln_status kiln_stream_capture(const kiln_stream* stream, kiln_status (*work)(void* context), void* context,
                                kiln_graph** result) {
  struct Abandoned {};  // It leaves the message of the call that failed in `work`.
  kiln_status inner = KILN_OK;
  const kiln_status outer = guarded([&] {
    *required(result, "result") = nullptr;
    required(work, "work");
    try {
      *result = std::make_unique<kiln_graph>(stream_of(stream).capture([&] {
                  if ((inner = work(context)) != KILN_OK) throw Abandoned();
                })).release();
    } catch (const Abandoned&) {
    }
  });
  return inner != KILN_OK ? inner : outer;
}

kiln_status kiln_stream_replay(const kiln_stream* stream, const kiln_graph* graph) {
  return guarded([&] { stream_of(stream).replay(required(graph, "graph")->graph); });
}

void kiln_stream_free(kiln_stream* stream) { delete stream; }

kiln_status kiln_copy(kiln_argument to, kiln_argument from) {
  return guarded([&] { kiln::copy(tensor_of(to), tensor_of(from)); });
}

kiln_status kiln_event_is_done(const kiln_event* event, int* result) {
  return guarded([&] { *required(result, "result") = event_of(event).is_done() ? 1 : 0; });
}

kiln_status kiln_event_synchronize(const kiln_event* event) {
  return guarded([&] { event_of(event).synchronize(); });
}

kiln_status kiln_event_seconds_since(const kiln_event* event, const kiln_event* start, double* result) {
  return guarded([&] { *required(result, "result") = event_of(event).seconds_since(event_of(start)); });
}

void kiln_event_free(kiln_event* event) { delete event; }

void kiln_graph_free(kiln_graph* graph) { delete graph; }

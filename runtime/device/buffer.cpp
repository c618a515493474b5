#include <kiln/device.h>

#include "runtime/device/capture.h"
#include "runtime/device/device.h"
#include "runtime/device/gpu/gpu_streams.h"
#include "runtime/launch/view_ops.h"

namespace kiln {

Buffer::Buffer(Device where, DType element_type, const Dims& shape)
    : View{.type = element_type, .device = where, .extents = shape} {
  const std::size_t bytes = dense_bytes(type, extents);
  memory_ = outliving_captures(open_device(device).allocate(bytes));
  data = address();
  if (device.kind == DeviceKind::Cpu) {
    open_device(device).clear(address(), bytes);
  } else {
    driver::GpuStreams(device).clear_now(address(), bytes);
  }
}

Buffer::Buffer(Device where, const View& source)
    : View{.type = source.type, .device = where, .extents = source.extents},
      memory_(outliving_captures(open_device(where).allocate(dense_bytes(source.type, source.extents)))) {
  data = address();
  copy(*this, source);
}

}  // namespace kiln

#pragma once

#include <kiln/view.h>

#include <cstdint>
#include <memory>

namespace kiln::driver {

class Driver;

/// Device memory for one launch, taken and given back in stream order, so that nothing waits on the host. Any thread
/// may use it while its context is current, and so may a stream that is being captured.
class Scratch {
 public:
  virtual ~Scratch() = default;

  virtual std::uint64_t take(std::uint64_t bytes, void* stream) = 0;
  virtual void give_back(std::uint64_t address, void* stream) noexcept = 0;
};

/// For devices with no memory pools: plain buffers, each reused once an event shows that its last launch is over.
std::unique_ptr<Scratch> make_recycling_scratch(Driver& driver, Device device);

}  // namespace kiln::driver

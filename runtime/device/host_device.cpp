#include "runtime/device/host_device.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <new>

#include "runtime/abi/executor.h"
#include "runtime/device/cpu/module.h"
#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"

namespace kiln {
namespace {

class HostLauncher final : public Runnable {
 public:
  explicit HostLauncher(Image image) : module_(image), launch_plan_(std::move(image.launch_plan)) {}

  void run(const Call& call, const LaunchOptions& options) const override {
    module_.run(launch_plan_, call, options.threads);
  }

  // The CPU's executor keeps its own scratch memory.
  std::uint64_t prepare(const Call& call, const LaunchOptions& /*options*/) const override {
    workspace_bytes(launch_plan_, call, 1);
    return 0;
  }

 private:
  cpu::Module module_;
  LaunchPlan launch_plan_;
};

class HostDevice final : public DeviceApi {
 public:
  const DeviceInfo& info() const override { return info_; }

  std::shared_ptr<const Runnable> load(Image image) override {
    if (const auto reason = why_not_runnable(image, info_)) fail("the host cannot run this code: {}", *reason);
    return std::make_shared<HostLauncher>(std::move(image));
  }

  std::shared_ptr<void> borrow(std::size_t bytes, void* /*stream*/) override { return allocate(bytes); }

  void copy_rows(const RowCopy& copy, void* /*stream*/) override {
    for (std::uint64_t row = 0; row < copy.rows; ++row) {
      std::memcpy(reinterpret_cast<void*>(copy.to + row * copy.to_pitch),
                  reinterpret_cast<const void*>(copy.from + row * copy.from_pitch), copy.row_bytes);
    }
  }

  bool is_capturing(void* /*stream*/) override { return false; }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    constexpr std::align_val_t alignment{256};
    void* memory =
        bytes < PTRDIFF_MAX ? operator new(std::max<std::size_t>(bytes, 1), alignment, std::nothrow) : nullptr;
    if (memory == nullptr) fail("the host has no room for {} bytes", bytes);
    return {memory, [](void* pointer) { operator delete(pointer, alignment); }};
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  void clear(void* address, std::size_t bytes, void* /*stream*/) override {
    if (bytes != 0) std::memset(address, 0, bytes);
  }

  void synchronize(void* /*stream*/) override {}

  double time(const std::function<void()>& work, void* /*stream*/) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  DeviceInfo info_{.name = "the host", .arch = "cpu", .processors = cpu::default_threads()};
};

}  // namespace

DeviceApi& host_device() {
  return immortal([] { return HostDevice(); });
}

}  // namespace kiln

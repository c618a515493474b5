#include "runtime/device/cpu/module.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstring>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/abi/cpu_blob.h"
#include "runtime/abi/executor.h"
#include "runtime/device/cpu/services.h"
#include "runtime/device/cpu/thread_pool.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/os.h"
#include "runtime/support/per_thread.h"

namespace kiln::cpu {
namespace {

constexpr int kMaxThreads = 4096;

// Memory for one use, at a multiple of 256. Fresh pages are slow, so each thread keeps its last block for each purpose.
class Lease {
 public:
  enum Purpose : std::uint8_t { Tiles, Workspace };

  Lease(Purpose purpose, std::uint64_t bytes) : purpose_(purpose) {
    if (Kept* const kept = per_thread<Kept>()) block_ = std::exchange(kept->blocks[purpose], {});
    if (block_.data != nullptr && block_.bytes >= bytes) return;
    block_ = {};
    block_.data.reset(static_cast<std::byte*>(::operator new(bytes, kAlignment, std::nothrow)));
    block_.bytes = bytes;
  }
  ~Lease() {
    Kept* const kept = per_thread<Kept>();
    if (kept != nullptr && block_.bytes <= kMostKept) kept->blocks[purpose_] = std::move(block_);
  }

  // Null if there was no room.
  std::byte* data() const { return block_.data.get(); }

 private:
  static constexpr std::align_val_t kAlignment{256};
  static constexpr std::uint64_t kMostKept = 64 << 20;

  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kAlignment); }
  };
  struct Block {
    std::unique_ptr<std::byte, Free> data;
    std::uint64_t bytes;
  };
  struct Kept {
    Block blocks[2] = {};
  };

  Purpose purpose_;
  Block block_ = {};
};

// With more threads than free processors, tasks that wait for each other run slower than on fewer threads.
class CrowdingWatch {
 public:
  CrowdingWatch() { stalls_ = {}; }

  bool is_crowded() const { return stalls_.count >= 4 && 4 * stalls_.time > std::chrono::steady_clock::now() - start_; }

 private:
  Stalls& stalls_ = stalls_of_this_thread();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class ThreadExecutor final : public Executor {
 public:
  ThreadExecutor(std::span<const Entry> entries, int threads, bool ignores_failures)
      : entries_(entries), threads_(threads), ignores_failures_(ignores_failures) {}

  int processors() override { return threads_; }

  std::uint64_t workspace(std::uint64_t bytes) override {
    const std::byte* data = workspace_.emplace(Lease::Workspace, bytes).data();
    if (data == nullptr) fail("out of memory: the kernel needs {} bytes of scratch", bytes);
    return reinterpret_cast<std::uintptr_t>(data);
  }

  void clear(std::uint64_t address, std::uint64_t bytes) override {
    std::memset(reinterpret_cast<void*>(address), 0, bytes);
  }

  void launch(std::size_t index, const LaunchStep& step, std::span<const Bits> values) override {
    std::vector<Bits> arguments;
    arguments.reserve(step.arguments.size());
    for (const Expr argument : step.arguments) arguments.push_back(values[argument]);
    const auto tasks = static_cast<std::int64_t>(values[step.grid_x]);
    Host host;
    if (ignores_failures_) host.fail = [](Services*, const char*, std::int64_t) noexcept {};
    alignas(64) std::atomic<std::int64_t> next = 0;
    const std::thread::id caller = std::this_thread::get_id();
    const auto work = [&] {
      const Lease memory(Lease::Tiles, step.shared_bytes);
      const CrowdingWatch watch;
      while (memory.data() != nullptr && !host.failed) {
        if (watch.is_crowded() && std::this_thread::get_id() != caller) return;
        const std::int64_t task = next.fetch_add(1, std::memory_order_relaxed);
        if (task >= tasks) return;
        entries_[index](arguments.data(), task, memory.data(), &host);
      }
    };
    share_work(static_cast<int>(std::min<std::int64_t>(threads_, tasks)) - 1, std::cref(work));
    if (host.failed) fail("{}", host.failure);
    if (next < tasks) fail("out of memory: the kernel's tiles need {} bytes on each thread", step.shared_bytes);
  }

 private:
  std::span<const Entry> entries_;
  int threads_;
  bool ignores_failures_;
  std::optional<Lease> workspace_;
};

std::optional<std::string> why_not_runnable(const Platform& needed) {
  const Platform& host = host_platform();
  if (needed.isa != host.isa || needed.windows != host.windows) {
    return fmt::format("it is for {}, and this is {}", name_of(needed), name_of(host));
  }
  std::string missing;
  for (const std::string_view name : extension_names(needed.extensions & ~host.extensions)) {
    missing.append(missing.empty() ? "" : ", ").append(name);
  }
  if (missing.empty()) return std::nullopt;
  return fmt::format("it needs {}, which this processor lacks", missing);
}

}  // namespace

std::optional<std::string> why_not_runnable(const Image& image) {
  try {
    return why_not_runnable(decode_blob(image.code).platform);
  } catch (const Error& error) {
    return error.what();
  }
}

int capability_of(const Image& image) { return std::popcount(decode_blob(image.code).platform.extensions); }

int default_threads() {
  const std::optional<std::string> text = os::environment("KILN_THREADS");
  if (!text) return os::processors();
  int threads = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), threads);
  if (error != std::errc() || *end != '\0' || threads < 1 || threads > kMaxThreads) {
    fail("KILN_THREADS is `{}`, and must be a whole number from 1 to {}", *text, kMaxThreads);
  }
  return threads;
}

struct Module::Code {
  explicit Code(const Blob& blob) : memory(blob.code.empty() ? std::string_view(" ") : blob.code) {
    const auto base = reinterpret_cast<std::uintptr_t>(memory.data());
    for (const std::uint32_t offset : blob.entries) entries.push_back(reinterpret_cast<Entry>(base + offset));
  }

  os::ExecutableMemory memory;
  std::vector<Entry> entries;
};

Module::Module(const Image& image) {
  ensure(image.format == CodeFormat::CpuBlob, "only CPU images are loaded on the CPU");
  const Blob blob = decode_blob(image.code);
  if (const auto why = why_not_runnable(blob.platform)) fail("cannot run code built for {}: {}", image.arch, *why);
  const auto is_launch = [](const auto& step) { return std::holds_alternative<LaunchStep>(step); };
  if (std::ranges::count_if(image.launch_plan.steps, is_launch) != std::ssize(blob.entries)) {
    fail("the CPU image is damaged");
  }
  code_ = std::make_unique<Code>(blob);
}

Module::~Module() = default;

void Module::run(const LaunchPlan& launch_plan, const Call& call, int threads) const {
  ThreadExecutor executor(code_->entries, threads > 0 ? std::min(threads, kMaxThreads) : default_threads(),
                          call.ignores_failures);
  execute(launch_plan, call, executor);
}

}  // namespace kiln::cpu

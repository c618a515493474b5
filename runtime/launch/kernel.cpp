#include <kiln/kernel.h>

#include <atomic>
#include <bit>

#include "runtime/device/capture.h"
#include "runtime/device/device.h"
#include "runtime/launch/aliasing.h"
#include "runtime/launch/binding.h"
#include "runtime/launch/input_copies.h"
#include "runtime/launch/recent_calls.h"
#include "runtime/launch/variant_table.h"
#include "runtime/support/fail.h"
#include "runtime/support/float_mode.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/per_thread.h"

namespace kiln {
namespace {

/// All that decides which code a call runs, as words: its variant, its size class, its device and its overlaps.
class CallKey {
 public:
  CallKey(const Signature& signature, const CheckedCall& checked, const LaunchOptions& options, int processors) {
    const bool on_host = checked.device.kind == DeviceKind::Cpu;
    add(static_cast<Bits>(checked.device.kind) << 4 | Bits{options.batch_invariant} << 3 | Bits{checked.compact} << 2 |
        Bits{options.tf32} << 1 | Bits{options.debug});
    add(static_cast<Bits>(on_host ? options.threads : checked.device.index));
    add(Bits{checked.overlapped.to_ullong()});
    for (const std::optional<Constant>& constant : checked.constants) add(constant);
    for (const TensorFacts& facts : checked.tensors) add(std::bit_cast<std::uint32_t>(facts));
    for (const std::int64_t size : std::span(checked.call.sizes).first(signature.sizes.size())) {
      add(static_cast<Bits>(size_class_of(size, processors)));
    }
  }

  VariantTable::Key words() const { return {words_.data(), size_}; }

 private:
  void add(Bits word) { words_[size_++] = word; }

  void add(const std::optional<Constant>& constant) {
    add(constant ? constant->index() + 1 : 0);
    if (!constant) return;
    add(std::visit(Overloaded{[](double real) { return std::bit_cast<Bits>(real); },
                              [](auto other) { return static_cast<Bits>(other); }},
                   *constant));
  }

  std::array<Bits, 3 + 4 * kMaxParameters> words_;
  std::size_t size_ = 0;
};

}  // namespace

class Kernel::State {
 public:
  explicit State(std::shared_ptr<VariantSource> from) : source(std::move(from)), signature(source->signature()) {
    if (std::max({signature.parameters.size(), signature.constants.size(), signature.sizes.size()}) > kMaxParameters) {
      fail("{}: a kernel can have at most {} parameters, compile-time parameters and sizes each", signature.name,
           kMaxParameters);
    }
  }

  const Runnable& code_for(const CheckedCall& checked, const LaunchOptions& options) {
    if (options.threads < 0) fail("{}: the number of threads cannot be {}", signature.name, options.threads);
    const int processors = processors_of(info_of(checked.device), options);
    return table_.get(CallKey(signature, checked, options, processors).words(), [&] {
      SizeClass sizes = size_class_of(signature, checked.call);
      set_processors(sizes, checked.call, processors);
      Variant variant = variant_of(checked, options);
      forget_batch(signature, variant, sizes);
      const auto runs_in_place = [&](const Variant& aliased) {
        return source->runs_in_place(aliased, sizes, checked.device);
      };
      const ParameterSet copied = checked.overlapped | separate_aliases(signature, variant, runs_in_place);
      auto code = source->find(variant, sizes, checked.device);
      ensure(code != nullptr, "a source of variants gives code or throws");
      return copied.none() ? code : from_copies(code, copied, signature, variant, open_device(checked.device));
    });
  }

  const std::shared_ptr<VariantSource> source;
  const Signature& signature;
  const Bits serial = next_serial++;

 private:
  // Opening a device takes a lock, which a warm launch must not.
  const DeviceInfo& info_of(Device device) {
    std::atomic<const DeviceInfo*>& known = devices_[static_cast<std::size_t>(device.index) % devices_.size()];
    const DeviceInfo* info = known;
    if (info == nullptr || info->device != device) known = info = &open_device(device).info();
    return *info;
  }

  static inline std::atomic<Bits> next_serial = 1;
  std::array<std::atomic<const DeviceInfo*>, 16> devices_{};
  VariantTable table_;
};

Kernel::Kernel(std::shared_ptr<VariantSource> source) : state_(std::make_shared<State>(std::move(source))) {}

Kernel::State& Kernel::state() const {
  if (!state_) fail("this Kernel is empty: get one from a Jit or a Bundle");
  return *state_;
}

std::string_view Kernel::name() const { return state().signature.name; }

const std::shared_ptr<VariantSource>& Kernel::source() const { return state().source; }

void Kernel::launch(std::span<const Argument> arguments, const LaunchOptions& options) const {
  if (options.stream == host_stream()) return launch_on_host_stream(*this, arguments, options);
  const DefaultFloatMode float_mode;
  State& kernel = state();
  RecentCalls* const recent = per_thread<RecentCalls>();
  const CallForm form(kernel.serial, arguments, options);
  Call call;
  if (const Runnable* code = recent != nullptr ? recent->lookup(form, arguments, call) : nullptr)
    return code->run(call, options);

  const CheckedCall checked(kernel.signature, arguments);
  const Runnable& code = kernel.code_for(checked, options);
  if (recent != nullptr) recent->remember(form, kernel.signature, checked, code);
  code.run(checked.call, options);
}

std::size_t Kernel::prepare(std::span<const Argument> arguments, const LaunchOptions& options) const {
  const DefaultFloatMode float_mode;
  per_thread<RecentCalls>();  // so that the launch allocates nothing
  if (options.stream == host_stream()) expect_on({}, *this, arguments);
  const CheckedCall checked(state().signature, arguments, Demand::Shapes);
  return state_->code_for(checked, options).prepare(checked.call, options);
}

}  // namespace kiln

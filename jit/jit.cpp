#include <kiln/kiln.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "frontend/check/kernel.h"
#include "jit/bundling.h"
#include "jit/engine.h"
#include "jit/parallel.h"
#include "jit/sources.h"
#include "jit/tune/tune.h"
#include "runtime/device/resolve_target.h"
#include "runtime/launch/binding.h"
#include "runtime/launch/kept_launch.h"
#include "runtime/store/bundle_source.h"
#include "runtime/support/fail.h"
#include "runtime/support/float_mode.h"

namespace kiln {
namespace {

/// Reports mistakes before the first call, if that takes no guess at what the call will bring.
KernelSource checked(KernelSource kernel_source) {
  const auto is_known = [](const ConstantParameter& constant) {
    return constant.fallback || constant.compiler_decides;
  };
  try {
    if (!std::ranges::all_of(kernel_source.signature.constants, is_known)) return kernel_source;
    for (const Diagnostic& warning : kernel_source.program->check(kernel_source.name()))
      kernel_source.warnings->warn(to_string(warning));
  } catch (const check::Refused&) {
    // The call may override the default that a `require` refuses.
  }
  return kernel_source;
}

const KernelSource& own_source(const Kernel& kernel, const Engine& engine, std::string_view action) {
  const KernelSource* kernel_source = kernel_source_behind(*kernel.source(), engine);
  if (kernel_source == nullptr)
    fail("{} came from a bundle or another Jit; load its text with this one to {} it", kernel.name(), action);
  return *kernel_source;
}

/// It lets go of the kernels before anyone hears that it is done, and so perhaps exits.
void prepare_all(std::vector<KeptLaunch> launches, int threads) {
  std::vector<std::exception_ptr> failures(launches.size());
  in_parallel(launches.size(), threads, [&](std::size_t i) {
    // With scratch memory named, none is set aside, and so no stream is touched behind its owner's back.
    LaunchOptions& options = launches[i].options;
    options.stream = nullptr;
    options.scratch = &options;
    try {
      launches[i].kernel.prepare(launches[i].arguments, options);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace

Jit::Jit(const JitOptions& options) : engine_(std::make_shared<Engine>(options)) {}

Kernel Jit::load(const std::string& program, std::string_view kernel) const {
  const DefaultFloatMode float_mode;
  if (store::is_bundle(program)) return load(Bundle(program), kernel);
  KernelSource kernel_source(Program::load(program), kernel);
  return Kernel(jit_source(engine_, program.starts_with("lib:") ? std::move(kernel_source) : checked(kernel_source)));
}

Kernel Jit::load(const Bundle& bundle, std::string_view kernel) const {
  const DefaultFloatMode float_mode;
  const store::Fallback from_text = [engine = engine_, bundle, name = std::string(kernel)] {
    return jit_source(engine, kernel_source_in(bundle, name));
  };
  if (engine_->options().mode != Mode::Native) return Kernel(from_text());
  return Kernel(store::bundle_source(bundle, kernel, engine_->options().arch, from_text));
}

Kernel Jit::compile(std::string_view source, std::string_view kernel) const {
  const DefaultFloatMode float_mode;
  return Kernel(jit_source(engine_, checked({Program::parse(source), kernel})));
}

Kernel Jit::specialize(const Kernel& kernel, std::string_view parameter, std::string_view text) const {
  const DefaultFloatMode float_mode;
  own_source(kernel, *engine_, "specialize");
  return Kernel(kiln::specialize(*kernel.source(), parameter, text));
}

Kernel Jit::gradient(const Kernel& kernel) const {
  const DefaultFloatMode float_mode;
  own_source(kernel, *engine_, "differentiate");
  return Kernel(gradient_of(*kernel.source()));
}

TuneResult Jit::tune(Kernel& kernel, const std::vector<Argument>& arguments, const TuneOptions& options) const {
  const DefaultFloatMode float_mode;
  const KernelSource& kernel_source = own_source(kernel, *engine_, "tune");
  if (engine_->options().mode != Mode::Native) fail("the interpreter and the simulator cannot be tuned");
  TuneResult result = kiln::tune(*engine_, kernel_source, arguments, options);
  kernel = Kernel(kernel.source());  // which has yet to ask for any code
  return result;
}

std::future<void> Jit::prepare(const std::vector<Launch>& launches, int threads) const {
  if (threads < 0) fail("the number of threads cannot be {}", threads);
  const auto task =
      std::make_shared<std::packaged_task<void()>>([kept = std::vector<KeptLaunch>(launches.begin(), launches.end()),
                                                    threads]() mutable { prepare_all(std::move(kept), threads); });
  std::future<void> done = task->get_future();
  try {
    std::thread([task] { (*task)(); }).detach();
  } catch (const std::system_error&) {
    (*task)();  // The process is at its limit of threads.
  }
  return done;
}

Bundle Jit::bundle(const std::vector<Launch>& launches, const BundleOptions& options) const {
  const DefaultFloatMode float_mode;
  if (launches.empty()) fail("a bundle needs at least one launch");
  if (options.threads < 0) fail("the number of threads cannot be {}", options.threads);
  BundleOptions settled = options;
  if (settled.arch.empty()) settled.arch = engine_->options().arch;
  BuildPlan plan(bundle_targets(settled));
  for (const Launch& launch : launches) {
    const KernelSource& kernel_source = own_source(launch.kernel, *engine_, "bundle");
    const CheckedCall checked(kernel_source.signature, launch.arguments, Demand::Shapes);
    Variant variant = variant_of(checked, launch.options);
    SizeClass sizes = size_class_of(kernel_source.signature, checked.call);
    forget_batch(kernel_source.signature, variant, sizes);
    plan.add(kernel_source, variant, sizes);
    plan.add(kernel_source, for_any_alignment(variant), sizes);
    plan.add(kernel_source, for_any_strides(variant), {});
  }
  return Bundle::from_bytes(store::encode(make_bundle(*engine_, plan, settled)));
}

std::string Jit::target() const { return resolve_target(engine_->options().arch).target.name; }

JitStatistics Jit::statistics() const { return engine_->statistics(); }

}  // namespace kiln

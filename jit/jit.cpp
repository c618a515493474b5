#include <kiln/kiln.h>

#include <algorithm>

#include "frontend/check/kernel.h"
#include "jit/engine.h"
#include "jit/sources.h"
#include "jit/tune/tune.h"
#include "runtime/device/resolve_target.h"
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

TuneResult Jit::tune(Kernel& kernel, const std::vector<Argument>& arguments, const TuneOptions& options) const {
  const DefaultFloatMode float_mode;
  const KernelSource* kernel_source = kernel_source_behind(*kernel.source(), *engine_);
  if (kernel_source == nullptr)
    fail("{} came from a bundle or another Jit; load its text with this one to tune it", kernel.name());
  if (engine_->options().mode != Mode::Native) fail("the interpreter and the simulator cannot be tuned");
  TuneResult result = kiln::tune(*engine_, *kernel_source, arguments, options);
  kernel = Kernel(kernel.source());  // which has yet to ask for any code
  return result;
}

std::string Jit::target() const { return resolve_target(engine_->options().arch).target.name; }

JitStatistics Jit::statistics() const { return engine_->statistics(); }

}  // namespace kiln

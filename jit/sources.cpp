#include "jit/sources.h"

#include <cstdio>

#include "compiler/gpu/gpu.h"
#include "compiler/gpu/sim/simulator.h"
#include "compiler/interpreter/interpret.h"
#include "jit/engine.h"
#include "jit/record.h"
#include "runtime/device/resolve_target.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"

namespace kiln {
namespace {

class Interpreted : public Runnable {
 public:
  Interpreted(const Definition& definition, const Variant& variant)
      : kernel_(definition.reference(variant)), warnings_(definition.warnings) {}

  void run(const Call& call, const LaunchOptions& /*options*/) const override {
    ir::interpret(kernel_, call, {.warn = [this](std::string_view text) { warnings_->warn(text); }});
  }

 private:
  ir::Kernel kernel_;
  std::shared_ptr<KernelWarnings> warnings_;
};

class Simulated : public Runnable {
 public:
  Simulated(const Job& job, const Choice& choice)
      : signature_(job.definition.signature),
        variant_(job.variant),
        target_(job.backend.target),
        program_(gpu::lower(*choice.kernel, variant_, choice.schedule, target_)) {}

  void run(const Call& call, const LaunchOptions& /*options*/) const override {
    const auto print = [](std::string_view line) { fmt::print("{}\n", line); };
    gpu::simulate(program_, target_, signature_, variant_, call, {.print = print});
  }

 private:
  Signature signature_;
  Variant variant_;
  Target target_;
  gpu::Program program_;
};

class JitSource : public VariantSource {
 public:
  JitSource(std::shared_ptr<Engine> engine, Definition definition)
      : engine_(std::move(engine)), definition_(std::move(definition)), origin_(origin_of(definition_)) {}

  const Signature& signature() const override { return definition_.signature; }
  const Definition& definition() const { return definition_; }
  const Engine& engine() const { return *engine_; }

  std::shared_ptr<const Runnable> find(const Variant& variant, const SizeClass& sizes, Device device) override {
    const JitOptions& options = engine_->options();
    if (options.mode != Mode::Native && device.kind != DeviceKind::Cpu) {
      fail("the interpreter and the simulator take tensors in host memory, and these are on {}", to_string(device));
    }
    std::shared_ptr<const Runnable> runnable = options.mode == Mode::Interpret  ? interpreted(variant)
                                               : options.mode == Mode::Simulate ? simulated(variant, sizes)
                                                                                : native(variant, sizes, device);
    if (options.mode != Mode::Native) definition_.warn_of(variant);  // The engine warns of the images that it gives.
    if (!options.record.empty()) record_use(options.record, definition_, origin_, variant, sizes);
    return runnable;
  }

  // The interpreter always works from copies, as that is what the language means.
  bool runs_in_place(const Variant& variant, const SizeClass& sizes, Device device) override {
    const JitOptions& options = engine_->options();
    if (options.mode != Mode::Native) return options.mode == Mode::Simulate && is_safe_in_place({definition_, variant});
    return engine_->runs_in_place({definition_, variant, sizes, backend_for(options.arch, device)},
                                  open_device(device));
  }

 private:
  std::shared_ptr<const Runnable> native(const Variant& variant, const SizeClass& sizes, Device device) const {
    return engine_->load({definition_, variant, sizes, backend_for(engine_->options().arch, device)},
                         open_device(device));
  }

  std::shared_ptr<const Runnable> interpreted(const Variant& variant) const {
    return std::make_shared<Interpreted>(definition_, variant);
  }

  std::shared_ptr<const Runnable> simulated(Variant variant, SizeClass sizes) const {
    const Target target = resolve_target(engine_->options().arch).target;
    if (target.kind == TargetKind::Cpu) {
      fail("the simulator needs a GPU to simulate; name one with -arch or KILN_ARCH, such as sm_90a or gfx942");
    }
    variant.debug = true;  // The language promises that the simulator checks every `assert`.
    sizes.processors = 0;  // These are the host's.
    const Job job{definition_, std::move(variant), std::move(sizes), {target}};
    std::shared_ptr<const Runnable> runnable;
    use_first_that_fits(job, engine_->choices(job), [&](const Choice& choice) {
      runnable = std::make_shared<Simulated>(job, choice);
      log_at(LogLevel::Info, "simulating {} for {}: {}", definition_.name(), target.name, choice.text);
    });
    return runnable;
  }

  std::shared_ptr<Engine> engine_;
  Definition definition_;
  std::string origin_;
};

}  // namespace

std::shared_ptr<VariantSource> jit_source(std::shared_ptr<Engine> engine, Definition definition) {
  return std::make_shared<JitSource>(std::move(engine), std::move(definition));
}

const Definition* definition_behind(const VariantSource& source, const Engine& engine) {
  const auto* own = dynamic_cast<const JitSource*>(&source);
  return own != nullptr && &own->engine() == &engine ? &own->definition() : nullptr;
}

Backend backend_for(std::string_view arch, Device device) {
  const ResolvedTarget resolved = resolve_target(arch, device);
  return {resolved.target, resolved.ptx, open_device(device).info().driver_version};
}

}  // namespace kiln

#include "jit/sources.h"

#include <cstdio>

#include "compiler/cpu/cpu.h"
#include "compiler/gpu/gpu.h"
#include "compiler/gpu/sim/simulator.h"
#include "compiler/interpreter/interpret.h"
#include "jit/carried.h"
#include "jit/engine.h"
#include "jit/record.h"
#include "runtime/device/resolve_target.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"

namespace kiln {
namespace {

class Interpreted : public Runnable {
 public:
  Interpreted(const KernelSource& kernel_source, const Variant& variant)
      : kernel_(kernel_source.reference(variant)), warnings_(kernel_source.warnings) {}

  void run(const Call& call, const LaunchOptions& /*options*/) const override {
    ir::interpret(kernel_, call, {.warn = [this](std::string_view text) { warnings_->warn(text); }});
  }

 private:
  ir::Kernel kernel_;
  std::shared_ptr<KernelWarnings> warnings_;
};

class Simulated : public Runnable {
 public:
  Simulated(const CompileRequest& request, const Config& config)
      : signature_(request.kernel_source.signature),
        variant_(request.variant),
        target_(request.backend.target),
        program_(gpu::lower(config.kernel(), variant_, config.schedule(), target_)) {}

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

bool lacks_cpu_compiler(Device device) { return device.kind == DeviceKind::Cpu && !cpu::available(); }

class JitSource : public VariantSource {
 public:
  JitSource(std::shared_ptr<Engine> engine, KernelSource kernel_source)
      : engine_(std::move(engine)), kernel_source_(std::move(kernel_source)), origin_(origin_of(kernel_source_)) {}

  const Signature& signature() const override { return kernel_source_.signature; }
  const KernelSource& kernel_source() const { return kernel_source_; }
  std::shared_ptr<VariantSource> with(KernelSource other) const { return jit_source(engine_, std::move(other)); }
  Engine& engine() const { return *engine_; }

  std::vector<std::optional<Constant>> with_defaults(std::vector<std::optional<Constant>> constants) override {
    if (!kernel_source_.program) return constants;
    return kernel_source_.program->with_defaults(kernel_source_.name(), std::move(constants));
  }

  std::shared_ptr<const Runnable> find(const Variant& variant, const SizeClass& sizes, Device device) override {
    const JitOptions& options = engine_->options();
    if (options.mode != Mode::Native && device.kind != DeviceKind::Cpu) {
      fail("the interpreter and the simulator take tensors in host memory, and these are on {}", to_string(device));
    }
    std::shared_ptr<const Runnable> runnable = options.mode == Mode::Interpret  ? interpreted(variant)
                                               : options.mode == Mode::Simulate ? simulated(variant, sizes)
                                                                                : native(variant, sizes, device);
    if (options.mode != Mode::Native) kernel_source_.warn_of(variant);  // The engine warns of the images that it gives.
    if (!options.record.empty()) record_use(options.record, kernel_source_, origin_, variant, sizes);
    return runnable;
  }

  // The interpreter always works from copies, as that is what the language means.
  bool runs_in_place(const Variant& variant, const SizeClass& sizes, Device device) override {
    const JitOptions& options = engine_->options();
    if (options.mode != Mode::Native)
      return options.mode == Mode::Simulate && is_safe_in_place({kernel_source_, variant});
    const CompileRequest request{kernel_source_, variant, sizes, backend_for(options.arch, device)};
    return engine_->runs_in_place(request, open_device(device)) ||
           (lacks_cpu_compiler(device) && carried_.runs_in_place(variant, sizes, device));
  }

 private:
  std::shared_ptr<const Runnable> native(const Variant& variant, const SizeClass& sizes, Device device) {
    const CompileRequest request{kernel_source_, variant, sizes, backend_for(engine_->options().arch, device)};
    try {
      return engine_->load(request, open_device(device));
    } catch (const Error& miss) {
      if (!lacks_cpu_compiler(device)) throw;
      if (auto runnable = carried_.find(variant, sizes, device)) return runnable;
      if (engine_->options().strict) throw;
      return interpreted_for_lack_of_an_image(variant, miss);
    }
  }

  std::shared_ptr<const Runnable> interpreted_for_lack_of_an_image(const Variant& variant, const Error& miss) const {
    std::shared_ptr<const Runnable> runnable = interpreted(variant);
    kernel_source_.warn_of(variant);
    log_at(LogLevel::Info, "interpreting {}: {}", kernel_source_.name(), miss.what());
    warn_once("interpreter",
              fmt::format("CPU kernels that have no image run in the interpreter, which is far slower. The first: {}",
                          miss.what()));
    return runnable;
  }

  std::shared_ptr<const Runnable> interpreted(const Variant& variant) const {
    return std::make_shared<Interpreted>(kernel_source_, variant);
  }

  std::shared_ptr<const Runnable> simulated(Variant variant, SizeClass sizes) const {
    const Target target = resolve_target(engine_->options().arch).target;
    if (target.kind == TargetKind::Cpu) {
      fail("the simulator needs a GPU to simulate; name one with -arch or KILN_ARCH, such as sm_90a or gfx942");
    }
    variant.debug = true;  // The language promises that the simulator checks every `assert`.
    sizes.processors = 0;  // These are the host's.
    const CompileRequest request{kernel_source_, std::move(variant), std::move(sizes), {target}};
    std::shared_ptr<const Runnable> runnable;
    use_first_that_fits(request, engine_->configs(request), [&](const Config& config) {
      runnable = std::make_shared<Simulated>(request, config);
      log_at(LogLevel::Info, "simulating {} for {}: {}", kernel_source_.name(), target.name, config.text());
    });
    return runnable;
  }

  std::shared_ptr<Engine> engine_;
  KernelSource kernel_source_;
  std::string origin_;
  CarriedImages carried_{kernel_source_};
};

}  // namespace

std::shared_ptr<VariantSource> jit_source(std::shared_ptr<Engine> engine, KernelSource kernel_source) {
  return std::make_shared<JitSource>(std::move(engine), std::move(kernel_source));
}

const KernelSource* kernel_source_behind(const VariantSource& source, const Engine& engine) {
  const auto* own = dynamic_cast<const JitSource*>(&source);
  return own != nullptr && &own->engine() == &engine ? &own->kernel_source() : nullptr;
}

std::shared_ptr<VariantSource> specialize(const VariantSource& source, std::string_view parameter,
                                          std::string_view text) {
  const auto& own = dynamic_cast<const JitSource&>(source);
  const KernelSource& old = own.kernel_source();
  if (!old.program) fail("{} has no text to specialize", old.name());
  return own.with({old.program->specialized(old.name(), parameter, text), old.name()});
}

std::shared_ptr<VariantSource> gradient_of(const VariantSource& source) {
  const auto& own = dynamic_cast<const JitSource&>(source);
  return own.with(own.kernel_source().gradient());
}

std::shared_ptr<VariantSource> tape_of(const VariantSource& source) {
  const auto& own = dynamic_cast<const JitSource&>(source);
  const Program program = own.kernel_source().program->with_tape(own.kernel_source().name());
  return own.with({program, program.kernel_names().back()});
}

JitParts parts_of(const VariantSource& source) {
  const auto& own = dynamic_cast<const JitSource&>(source);
  return {own.engine(), own.kernel_source()};
}

Backend backend_for(std::string_view arch, Device device) {
  const ResolvedTarget resolved = resolve_target(arch, device);
  const DeviceInfo& info = open_device(device).info();
  return {.target = resolved.target,
          .ptx = resolved.ptx,
          .driver_version = info.driver_version,
          .rates = {info.processors, info.clock_mhz, info.memory_gb_per_second, info.capability}};
}

}  // namespace kiln

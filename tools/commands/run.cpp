// The commands that launch a kernel: run, bench and tune.

#include <algorithm>
#include <cmath>

#include "jit/sources.h"
#include "jit/tune/stopwatch.h"
#include "runtime/device/resolve_target.h"
#include "runtime/store/bundle_source.h"
#include "runtime/support/fail.h"
#include "tools/commands/commands.h"
#include "tools/commands/progress.h"
#include "tools/commands/save.h"
#include "tools/commands/verify.h"
#include "tools/commands/work.h"
#include "tools/options/programs.h"
#include "tools/tensors/npy.h"

namespace kiln::tools {
namespace {

Device device_for(const JitOptions& options) {
  if (!options.arch.empty()) resolve_target(options.arch);  // A bad name is a mistake in every mode.
  if (options.mode != Mode::Native) return {};
  try {
    return choose_device(options.arch);
  } catch (const Error& error) {
    fail("{}\nWith no such GPU, `kiln run --simulate` runs its code on the CPU.", error.what());
  }
}

Kernel load(const Jit& jit, Selection& selection) {
  Kernel kernel = jit.load(selection.program, selection.kernel);
  if (store::is_bundle(selection.program))
    return selection.gradient ? jit.load(selection.program, backward_name(kernel.name())) : kernel;
  take_specializations(*parts_of(*kernel.source()).kernel_source.program, selection);
  for (const auto& [name, text] : selection.specializations) kernel = jit.specialize(kernel, name, text);
  return selection.gradient ? jit.gradient(kernel) : kernel;
}

/// A kernel with its arguments on the device.
class Launch {
 public:
  explicit Launch(const RunOptions& options)
      : options_(options),
        jit_(options.jit),
        kernel_(load(jit_, options_.selection)),
        device_(open_device(device_for(options.jit))),
        launch_options_{.threads = options.threads,
                        .tf32 = options.selection.tf32,
                        .debug = options.selection.debug,
                        .batch_invariant = options.selection.batch_invariant},
        host_(make_arguments(signature(), options_)),
        arguments_(host_.on_host()) {
    bind_arguments(signature(), arguments_, launch_options_);  // A mistake is reported before anything is copied.
    for (std::size_t i = 0; on_gpu() && i < host_.tensors.size(); ++i) {
      const Array& array = host_.tensors[i].array;
      buffers_.push_back(device_.allocate(std::max<std::size_t>(array.bytes(), 1)));
      device_.copy(buffers_[i].get(), array.data(), array.bytes());
      auto& placed = std::get<View>(arguments_[host_.values.size() + i].value);
      placed.data = buffers_[i].get();
      placed.device = device_.info().device;
    }
  }

  void operator()() const { kernel_.launch(arguments_, launch_options_); }

  /// Launches once, brings the outputs back, saves those that have a path, and verifies them if that was asked for.
  void run_once(std::FILE* report) {
    std::optional<Arguments> expected = options_.verify ? std::optional(host_) : std::nullopt;
    (*this)();
    device_.synchronize();
    Outputs outputs(paths_of(options_.selection.program));
    for (std::size_t i = 0; i < host_.tensors.size(); ++i) {
      Tensor& tensor = host_.tensors[i];
      if (on_gpu() && tensor.is_output()) device_.copy(tensor.array.data(), buffers_[i].get(), tensor.array.bytes());
      if (!tensor.save_to.empty()) outputs.add(tensor.save_to, format_npy(tensor.array));
    }
    outputs.commit();
    if (!expected) return;
    const Binding binding = bind_arguments(signature(), expected->on_host(), launch_options_);
    verify(kernel_source(), binding, *expected, host_, report);
  }

  TuneResult tune(int trials) {
    ProgressBar bar("tuning");
    const auto progress = [&](int done, int total) { bar.show(done, total); };
    return jit_.tune(kernel_, arguments_, {launch_options_, trials, progress});
  }

  std::optional<double> dot_operations() const {
    const Binding binding = bind_arguments(signature(), arguments_, launch_options_);
    try {
      return count_dot_operations(kernel_source().first_candidate(binding.variant), binding);
    } catch (const Error&) {
      return std::nullopt;  // A bundle need not carry its text.
    }
  }

  const Signature& signature() const { return kernel_.source()->signature(); }
  const std::vector<Tensor>& tensors() const { return host_.tensors; }
  DeviceApi& device() const { return device_; }
  bool on_gpu() const { return device_.info().device.kind != DeviceKind::Cpu; }

 private:
  KernelSource kernel_source() const {
    Selection selection = options_.selection;
    return load_kernel_source(selection);
  }

  RunOptions options_;
  const Jit jit_;
  Kernel kernel_;
  DeviceApi& device_;
  const LaunchOptions launch_options_;
  Arguments host_;
  std::vector<Argument> arguments_;
  std::vector<std::shared_ptr<void>> buffers_;  ///< by `host_.tensors`, on a GPU
};

std::string preview(const Array& array) {
  constexpr std::size_t shown_at_each_end = 4;
  std::string text;
  for (std::size_t i = 0; i < array.size(); ++i) {
    if (i == shown_at_each_end && array.size() > 2 * shown_at_each_end) {
      text += " ...";
      i = array.size() - shown_at_each_end;
    }
    text += is_float(array.type())            ? fmt::format(" {:.6g}", array.number(i))
            : is_signed_integer(array.type()) ? fmt::format(" {}", static_cast<std::int64_t>(array.get(i)))
                                              : fmt::format(" {}", array.get(i));
  }
  return text;
}

std::string duration(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.2f} us", seconds * 1e6) : fmt::format("{:.3f} ms", seconds * 1e3);
}

}  // namespace

void run(const RunOptions& options) {
  Launch launch(options);
  launch.run_once(stdout);
  for (const Tensor& tensor : launch.tensors()) {
    if (options.verify || !tensor.is_output() || !tensor.save_to.empty()) continue;
    fmt::print("{}: {} ={}\n", tensor.parameter->name, to_string(tensor.array.type(), tensor.array.shape()),
               preview(tensor.array));
  }
}

void bench(const RunOptions& options, int repeats, bool json) {
  Launch launch(options);
  launch.run_once(json ? stderr : stdout);
  const std::vector<double> seconds = Stopwatch(launch.device()).measure([&] { launch(); }, 1.0, repeats);
  const double median = median_of(seconds);

  std::size_t bytes = 0;
  for (const Tensor& tensor : launch.tensors()) {
    bytes += tensor.array.bytes() * (tensor.parameter->access == Access::InOut ? 2 : 1);
  }
  const double gigabytes = static_cast<double>(bytes) / median / 1e9;
  const std::optional<double> operations = launch.dot_operations();
  const double gigaflops = operations.value_or(0) / median / 1e9;
  const std::string& name = launch.signature().name;
  const std::string where = options.jit.mode == Mode::Native     ? to_string(launch.device().info().device)
                            : options.jit.mode == Mode::Simulate ? "simulator"
                                                                 : "interpreter";
  if (json) {
    fmt::print(R"({{"kernel": "{}", "device": "{}", "repeats": {}, "median_seconds": {}, "min_seconds": {}, )"
               R"("max_seconds": {}, "gb_per_second": {}, "gflop_per_second": {}}})"
               "\n",
               name, where, seconds.size(), median, seconds.front(), seconds.back(), gigabytes,
               operations ? fmt::format("{}", gigaflops) : "null");
  } else {
    fmt::print("{} on {}: median {} of {} launches ({} to {}), {:.1f} GB/s{}\n", name, where, duration(median),
               seconds.size(), duration(seconds.front()), duration(seconds.back()), gigabytes,
               operations ? fmt::format(", {:.1f} GFLOP/s", gigaflops) : "");
  }
}

void tune(const RunOptions& options, int trials) {
  Launch launch(options);
  const TuneResult result = launch.tune(trials);
  fmt::print("{} on {}: {}, from {} ({:.2f}x); {} timed, {} dropped\n{}\n", launch.signature().name,
             to_string(launch.device().info().device), duration(result.seconds), duration(result.seconds_before),
             result.seconds_before / result.seconds, result.timed, result.dropped, result.choice);
  launch.run_once(stdout);
}

}  // namespace kiln::tools

#include "tests/compiler/cpu/harness.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "compiler/cpu/cpu.h"
#include "compiler/cpu/machine.h"
#include "compiler/interpreter/interpret.h"
#include "frontend/program.h"
#include "runtime/device/cpu/module.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "runtime/types/scalar_text.h"
#include "tests/compiler/cpu/emulated/job.h"

namespace kiln::cpu::testing {
namespace {

std::vector<Argument> arguments_of(Arrays& arrays) {
  std::vector<Argument> arguments;
  for (Array& array : arrays) arguments.emplace_back(array.view());
  return arguments;
}

bool is_close(DType type, Bits actual, Bits expected, double tolerance) {
  if (!is_float(type)) return actual == expected;
  const double a = to_double(type, actual);
  const double b = to_double(type, expected);
  if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= tolerance * (1 + std::abs(b));
}

// Empty if there is no such emulator.
std::string emulator_command([[maybe_unused]] const std::string& arch) {
  [[maybe_unused]] const auto command = [&](const char* qemu, const char* runner) {
    return os::status(qemu) && os::status(runner)
               ? fmt::format("'{}' -cpu {} '{}'", qemu, arch.substr(arch.find('@') + 1), runner)
               : "";
  };
#ifdef KILN_QEMU_AARCH64
  if (arch == kEmulatedArm) return command(KILN_QEMU_AARCH64, KILN_RUNNER_AARCH64);
#endif
#ifdef KILN_QEMU_X86_64
  if (arch != kEmulatedArm) return command(KILN_QEMU_X86_64, KILN_RUNNER_X86_64);
#endif
  return "";
}

// The tensors must have no gaps and no negative strides.
void emulate(const Instance& instance, const std::string& arch) {
  const Call& call = instance.binding.call;
  const auto address = [&](int parameter) { return reinterpret_cast<char*>(call.arguments[parameter].value); };
  Job job{instance.compile(arch.substr(0, arch.find('@'))), call};
  for (const ir::Tensor& tensor : instance.kernel.tensors) {
    if (!tensor.parameter) continue;
    std::size_t bytes = size_of(tensor.dtype);
    for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis)
      bytes *= call.arguments[*tensor.parameter].extents[axis];
    job.tensors.push_back({*tensor.parameter, {address(*tensor.parameter), bytes}});
  }
  const std::string path = fmt::format("{}kiln-job-{}", ::testing::TempDir(), os::process_id());
  os::write_file(path, JobFile::write(job));
  const int status = std::system(fmt::format("{0} '{1}' 2>'{1}.log'", emulator_command(arch), path).c_str());
  job = JobFile::read(os::read_file(path));
  const std::string log = os::read_file(path + ".log");
  os::remove(path);
  os::remove(path + ".log");
  if (status != 0) fail("{} ended with status {}: {}", arch, status, log);
  for (const Job::Tensor& tensor : job.tensors) std::ranges::copy(tensor.bytes, address(tensor.parameter));
}

}  // namespace

Array::Array(DType type, std::vector<std::int64_t> extents) : type(type), extents(std::move(extents)) {
  std::int64_t count = size_of(type);
  for (const std::int64_t extent : this->extents) count *= extent;
  bytes.resize(count);
}

Array random(DType type, std::vector<std::int64_t> extents, int seed) {
  Array array(type, std::move(extents));
  std::mt19937_64 generator(array.size() + seed);
  for (std::int64_t i = 0; i < array.size(); ++i) {
    const double unit = static_cast<double>(generator() >> 11) * 0x1p-52 - 1;
    array.set(i, is_float(type) ? from_double(type, unit) : normalize(type, std::lround(100 * unit)));
  }
  return array;
}

Instance::Instance(const std::string& text, Arrays& arrays, const LaunchOptions& options)
    : Instance(text, arguments_of(arrays), options) {}

Instance::Instance(const std::string& text, const std::vector<Argument>& arguments, const LaunchOptions& options) {
  const Program program = text.starts_with("lib:") ? Program::load(text) : Program::parse(text);
  const std::string name = program.kernel_names().front();
  binding = bind_arguments(program.signature(name), arguments, options);
  kernel = program.instantiate(name, binding.variant, program.candidates(name, binding.variant).front());
}

Image Instance::compile(const std::string& arch) const {
  const Target target = parse_target(arch);
  return cpu::compile(kernel, binding.variant, Schedule(ir::parallels_of(kernel).size()), target);
}

void Instance::run(const std::string& arch, int threads) const {
  if (arch.find('@') != std::string::npos) return emulate(*this, arch);
  const Image image = compile(arch);
  Module(image).run(image.launch_plan, binding.call, threads);
}

bool can_run(const std::string& arch) { return arch.find('@') == std::string::npos || !emulator_command(arch).empty(); }

std::vector<std::string> unlike_archs() {
  std::vector<std::string> archs = runnable_archs();
  archs.resize(std::min<std::size_t>(archs.size(), 2));
  if (can_run(kEmulatedArm)) archs.push_back(kEmulatedArm);
  return archs;
}

std::vector<std::string> runnable_archs() {
  std::vector<std::string> archs = {"cpu"};
  const Platform& host = host_platform();
  for (const char* floor : {"cpu:x86-64", "cpu:x86-64-v2", "cpu:avx", "cpu:x86-64-v3"}) {
    const Platform needed = machine_for(parse_target(floor)).platform;
    const bool is_below = (needed.extensions & ~host.extensions) == 0 && needed.extensions != host.extensions;
    if (needed.isa == host.isa && needed.windows == host.windows && is_below) archs.emplace_back(floor);
  }
  return archs;
}

void expect_close(const Arrays& actual, const Arrays& expected, double tolerance) {
  for (std::size_t k = 0; k < actual.size(); ++k) {
    const DType type = actual[k].type;
    for (std::int64_t i = 0; i < actual[k].size(); ++i) {
      if (is_close(type, actual[k].at(i), expected[k].at(i), tolerance)) continue;
      ADD_FAILURE() << "element " << i << " of argument " << k << " is " << format_scalar(type, actual[k].at(i))
                    << ", not " << format_scalar(type, expected[k].at(i));
      break;
    }
  }
}

void expect_as_interpreted(const std::string& text, const Arrays& arrays, double tolerance,
                           const std::vector<std::string>& archs) {
  Arrays expected = arrays;
  const Instance reference(text, expected);
  ir::interpret(reference.kernel, reference.binding.call);
  for (const std::string& arch : archs) {
    SCOPED_TRACE(arch + ": " + text);
    Arrays actual = arrays;
    Instance(text, actual).run(arch);
    expect_close(actual, expected, tolerance);
  }
}

}  // namespace kiln::cpu::testing

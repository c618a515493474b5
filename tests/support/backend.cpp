#include "tests/support/backend.h"

#include <kiln/kiln.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>
#include <sstream>

#include "runtime/device/device.h"
#include "runtime/device/resolve_target.h"

namespace kiln::test {
namespace {

constexpr const char* kUsualBackends = "interpreter,cpu,sm_61,sm_80,sm_90a,gfx942,gfx1100,gpu";

std::string without_schedule(const std::string& backend) { return backend.substr(0, backend.find('@')); }

Jit jit_for(const std::string& backend) {
  const std::string name = without_schedule(backend);
  JitOptions options{.no_cache = true, .schedule = backend.substr(std::min(name.size() + 1, backend.size()))};
  if (name != "gpu") options.arch = name == "interpreter" ? "cpu" : name;
  if (name != "gpu" && !name.starts_with("cpu"))
    options.mode = name == "interpreter" ? Mode::Interpret : Mode::Simulate;
  return Jit(options);
}

// The last kernel is kept, so that a test which calls it at several sizes compiles each variant once.
const Kernel& kernel_for(const std::string& backend, const std::string& program, const std::string& name) {
  static std::array<std::string, 3> last;
  static Kernel kernel;
  if (last != std::array{backend, program, name}) {
    kernel = program.starts_with("lib:") ? jit_for(backend).load(program) : jit_for(backend).compile(program, name);
    last = {backend, program, name};
  }
  return kernel;
}

// Each buffer is copied whole, so that the device sees the same strides, alignment and overlap as the host.
void launch_on_gpu(const Kernel& kernel, const std::vector<Given>& given, std::vector<Argument> arguments,
                   const LaunchOptions& options) {
  const Device device = choose_device("");
  DeviceApi& api = open_device(device);
  std::map<std::byte*, std::pair<std::shared_ptr<void>, std::size_t>> copies;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].tensor) continue;
    const Buffer& buffer = given[i].tensor->buffer();
    auto& [memory, size] = copies[buffer.data];
    if (!memory) {
      size = buffer.size;
      memory = api.allocate(size);
      api.copy(memory.get(), buffer.data, size);
    }
    View view = given[i].tensor->view().on(device);
    view.data = static_cast<std::byte*>(memory.get()) + (static_cast<const std::byte*>(view.data) - buffer.data);
    arguments[i] = view;
  }
  kernel.launch(arguments, options);
  api.synchronize();
  for (const auto& [host, copy] : copies) api.copy(host, copy.first.get(), copy.second);
}

}  // namespace

std::vector<std::string> backends() {
  const char* chosen = std::getenv("KILN_TEST_BACKENDS");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream list(chosen != nullptr && *chosen != '\0' ? chosen : kUsualBackends);
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

bool is_live_gpu(const std::string& backend) { return without_schedule(backend) == "gpu"; }

std::optional<std::string> why_unavailable(const std::string& backend) {
#ifdef KILN_TESTS_WITHOUT_LLVM
  if (backend.starts_with("cpu")) return "this build has no CPU compiler";
#endif
  if (!is_live_gpu(backend)) return std::nullopt;
  try {
    if (choose_device("").kind != DeviceKind::Cpu) return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
  return "this machine has no GPU";
}

void run_on(const std::string& backend, const std::string& program, const std::vector<Given>& arguments,
            const LaunchOptions& options, const std::string& kernel) {
  std::vector<Argument> plain;
  for (const Given& given : arguments) plain.push_back(given.tensor ? given.tensor->view() : given.argument);
  if (is_live_gpu(backend)) {
    launch_on_gpu(kernel_for(backend, program, kernel), arguments, plain, options);
  } else {
    kernel_for(backend, program, kernel).launch(plain, options);
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].tensor) continue;
    EXPECT_TRUE(arguments[i].tensor->has_clean_gaps()) << "a store went outside argument " << i;
  }
}

std::string BackendTest::label_of(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

std::string BackendTest::refusal(const std::string& program, const std::vector<Given>& arguments,
                                 const LaunchOptions& options) {
  try {
    run(program, arguments, options);
  } catch (const Error& error) {
    return error.what();
  }
  return "(the call was not refused)";
}

}  // namespace kiln::test

#include "compiler/gpu/toolchain/vendor.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "compiler/gpu/toolchain/compiler.h"
#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"
#include "runtime/support/log.h"
#include "runtime/support/os/process.h"

namespace kiln::vendor {
namespace {

struct Loaded {
  std::unique_ptr<Compiler> compiler;
  std::string problem;  ///< if there is no compiler
};

const Loaded& load(TargetKind vendor, const LibraryFile& file) {
  struct Registry {
    os::Mutex mutex;
    std::map<std::pair<TargetKind, std::string>, Loaded> by_file;
    std::string hiprtc;  ///< the path of the one that is loaded
  };
  Registry& registry = immortal([] { return Registry(); });

  const os::CompilerCall call;
  const std::scoped_lock lock(registry.mutex);
  const auto [entry, is_new] = registry.by_file.try_emplace({vendor, file.path});
  if (!is_new) return entry->second;
  try {
    // A second would register its options with the first one's LLVM, which then aborts.
    if (vendor == TargetKind::Hip && !registry.hiprtc.empty()) {
      fail("is not used: a process can hold only one hiprtc, and {} came first; KILN_HIPRTC chooses", registry.hiprtc);
    }
    entry->second.compiler = vendor == TargetKind::Cuda ? load_nvrtc(file) : load_hiprtc(file);
    if (vendor == TargetKind::Hip) registry.hiprtc = file.path;
    log_at(LogLevel::Info, "loaded {} from {}", entry->second.compiler->name(), file.path);
  } catch (const Error& error) {
    entry->second.problem = error.what();
  }
  return entry->second;
}

bool might_serve(const LibraryFile& file, const Request& request) {
  return file.bytes != 0 && (request.target.kind != TargetKind::Cuda || nvrtc_might_serve(file.major, request));
}

struct Choice {
  const Compiler* compiler = nullptr;
  Compiler::Plan plan;
};

/// The first compiler that knows the target or else, of those that can stand in, the first. If there is none, the plan
/// may name a feature without which there would be one.
Choice choose(std::string_view source, const Request& request) {
  ensure(request.target.kind != TargetKind::Cpu, "a vendor's compiler is asked only for a GPU's code");
  std::vector<Choice> able;
  Choice none;
  for (const LibraryFile& file : find_compilers(request.target.kind)) {
    const Compiler* compiler = might_serve(file, request) ? load(request.target.kind, file).compiler.get() : nullptr;
    if (compiler == nullptr) continue;
    const Compiler::Plan plan = compiler->plan(source, request);
    if (plan.lacked) none.plan = plan;
    if (!plan.obstacle.empty()) continue;
    able.push_back({compiler, plan});
    if (!plan.is_stand_in && !request.is_portable) break;  // so as to load no more
  }
  if (able.empty()) return none;
  return std::ranges::min(able, {}, [&](const Choice& choice) {
    return std::pair(choice.plan.is_stand_in, request.is_portable ? choice.compiler->version() : 0);
  });
}

}  // namespace

Output compile(std::string_view source, const Request& request) {
  const Choice choice = choose(source, request);
  if (choice.compiler == nullptr) throw NoCompiler(why_no_compiler(request, source), choice.plan.lacked);
  const os::CompilerCall call;
  return choice.compiler->compile(source, request, choice.plan);
}

std::string why_no_compiler(const Request& request, std::string_view source) {
  const TargetKind vendor = request.target.kind;
  std::string findings;
  for (const LibraryFile& file : find_compilers(vendor)) {
    const Loaded& loaded = load(vendor, file);
    findings += loaded.compiler ? fmt::format("\n  {} ({}) {}", loaded.compiler->name(), file.path,
                                              loaded.compiler->plan(source, request).obstacle)
                                : fmt::format("\n  {} (from {}) {}", file.path, file.origin, loaded.problem);
  }
  const std::optional<std::string> only_place = os::environment(variable_for(vendor));
  return fmt::format(
      "no {} here can compile for {}{}{}\n{}Install one with `{}`, or name its library file in {}",
      vendor == TargetKind::Cuda ? "NVRTC" : "hiprtc", request.target.arch, findings.empty() ? "." : ":", findings,
      only_place ? fmt::format("{} is {}, so no other place was searched. ", variable_for(vendor), *only_place) : "",
      install_command(request), variable_for(vendor));
}

std::optional<std::string> identity(const Request& request) {
  std::set<std::string> marks;  // patch releases say the same version, but differ in size
  for (const LibraryFile& file : find_compilers(request.target.kind)) {
    if (might_serve(file, request)) marks.insert(fmt::format(" {}", file.bytes));
  }
  if (marks.empty()) return std::nullopt;
  std::string text = request.target.kind == TargetKind::Cuda ? "nvrtc" : "hiprtc";
  for (const std::string& mark : marks) text += mark;
  if (request.is_portable && marks.size() > 1) text += ", the oldest";
  return text;
}

bool can_compile(const Request& request) { return choose({}, request).compiler != nullptr; }

std::vector<CompilerInfo> describe_compilers(TargetKind vendor) {
  std::vector<CompilerInfo> descriptions;
  for (const LibraryFile& file : find_compilers(vendor)) {
    const Loaded& loaded = load(vendor, file);
    CompilerInfo& info = descriptions.emplace_back(CompilerInfo{file.path, file.origin, {}, loaded.problem});
    if (!loaded.compiler) continue;
    info.name = loaded.compiler->name();
    info.archs = loaded.compiler->archs();
  }
  return descriptions;
}

std::string install_command(const Request& request) {
  if (request.target.kind == TargetKind::Hip) {
    return fmt::format("conda install -c conda-forge {}",
                       request.target.arch == "gfx950" ? "\"hip-runtime-amd>=7\"" : "hip-runtime-amd");
  }
  const int driver = request.driver_version;
  const bool needs_12 = request.target.version < 75 || request.target.version == 101 || (driver != 0 && driver < 13000);
  const std::string_view package = driver != 0 && driver < 12000 ? "nvidia-cuda-nvrtc-cu11"
                                   : needs_12                    ? "nvidia-cuda-nvrtc-cu12"
                                                                 : "nvidia-cuda-nvrtc";
  const bool must_match_driver = request.ptx && driver != 0 && needs_12 == (driver < 13000);
  return must_match_driver ? fmt::format("pip install \"{}<{}\"", package, version_text(driver + 10))
                           : fmt::format("pip install {}", package);
}

}  // namespace kiln::vendor

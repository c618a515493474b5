#include "tools/commands/doctor.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/cpu/cpu.h"
#include "compiler/gpu/toolchain/vendor.h"
#include "jit/choose.h"
#include "runtime/device/device.h"
#include "runtime/device/resolve_target.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "runtime/target/switches.h"
#include "tools/options/variants.h"

namespace kiln::tools {
namespace {

using Json = nlohmann::ordered_json;

struct VendorFacts {
  DeviceKind kind;
  DriverInfo driver;
  std::vector<vendor::CompilerInfo> compilers;
};

struct Facts {
  std::optional<ResolvedTarget> target;
  std::vector<VendorFacts> vendors;
  std::optional<std::string> cache;
  std::vector<Finding> findings;
};

std::optional<Finding> (*framework_check)(const DeviceInfo&) = nullptr;

/// A compiler that loads may still refuse Kiln's options, or lack its math library or a temporary folder.
void try_compiling(const Backend& backend, Facts& facts) {
  try {
    const KernelSource kernel_source(
        Program::parse("kernel trial(x: f32[N], out y: f32[N]) { parallel i in tiles(N, 64) { y[i] = sin(x[i]) } }"),
        "");
    const auto [variant, sizes] = one_variant(kernel_source, {});
    const CompileRequest request{kernel_source, variant, sizes, backend};
    use_first_that_fits(request, rank_configs(request, ScheduleOverride("")), [&](const Config& config) {
      backend.compile(config.kernel(), variant, config.schedule(), false);
    });
  } catch (const std::exception& error) {
    facts.findings.push_back({fmt::format("a small kernel does not compile for {}: {}", backend.name(), error.what())});
  }
}

void check_compiler(const vendor::Request& request, std::string_view purpose, Facts& facts) {
  if (vendor::can_compile(request)) return try_compiling({request.target, request.ptx, request.driver_version}, facts);
  const bool is_nvidia = request.target.kind == TargetKind::Cuda;
  const char* variable = is_nvidia ? "KILN_NVRTC" : "KILN_HIPRTC";
  const std::string remedy = vendor::install_command(request);
  facts.findings.push_back(
      {fmt::format("no {} here can compile for {}{}", is_nvidia ? "NVRTC" : "hiprtc", request.target.arch, purpose),
       os::environment(variable) ? fmt::format("unset {}, which hides all others; if need be, {}", variable, remedy)
                                 : remedy});
}

void check_switches(const DeviceInfo& device, Facts& facts) try {
  const Target own = parse_target(device.arch);
  for (const Switch& one : switches()) {
    const std::string subject = fmt::format("`{}` is off on {}", one.name, to_string(device.device));
    if (one.is_unproven && (unproven_features(own) & one.features & ~own.features) != 0) {
      facts.findings.push_back({subject + " until `kiln selftest` has passed it there", "kiln selftest", false});
    } else if (own.name.find(one.suffix()) != std::string::npos && !one.is_unproven) {
      facts.findings.push_back(
          {subject + ", where it failed `kiln selftest`", "update the driver, and run that again", false});
    }
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): `check_device` has said that it is not supported
}

void check_device(const DeviceInfo& device, std::string_view flag, Facts& facts) {
  try {
    const ResolvedTarget resolved = resolve_target(flag, device.device);
    check_compiler({resolved.target, resolved.ptx, device.driver_version}, " on " + to_string(device.device), facts);
  } catch (const Error& error) {
    facts.findings.push_back({error.what(), {}, false});
  }
  check_switches(device, facts);
  if (framework_check == nullptr) return;
  if (const std::optional<Finding> finding = framework_check(device)) facts.findings.push_back(*finding);
}

void check_target(std::string_view flag, Facts& facts) {
  try {
    facts.target = resolve_target(flag);
    check_processor_name(facts.target->target);
  } catch (const Error& error) {
    facts.findings.push_back({error.what()});
    return;
  }
  const Target& target = facts.target->target;
  if (target.kind != TargetKind::Cpu) {
    if (facts.target->source != TargetSource::Device) check_compiler({target, facts.target->ptx}, "", facts);
  } else if (!cpu::available()) {
    facts.findings.push_back(
        {.problem =
             "this build of Kiln has no CPU compiler, so a kernel that it has no image for runs in the interpreter",
         .remedy = "warm a cache from a build that has one, or build with cmake -DKILN_WITH_LLVM=ON",
         .is_serious = false});
  } else {
    try_compiling({target}, facts);
  }
}

// A vendor with no device here is left out if the other has one, so that nobody is sent after the wrong software.
void check_vendors(std::string_view flag, Facts& facts) {
  const auto has_devices = [](DeviceKind kind) { return !find_driver(kind).devices.empty(); };
  const bool has_gpu = has_devices(DeviceKind::Cuda) || has_devices(DeviceKind::Hip);
  for (const DeviceKind kind : {DeviceKind::Cuda, DeviceKind::Hip}) {
    const bool is_target = facts.target && facts.target->target.kind == kind;
    if (has_gpu && !has_devices(kind) && !is_target) continue;
    const DriverInfo& driver = find_driver(kind);
    facts.vendors.push_back({kind, driver, vendor::describe_compilers(kind)});
    for (const DeviceInfo& device : driver.devices) check_device(device, flag, facts);
    if (!driver.devices.empty() || driver.path.empty()) continue;
    facts.findings.push_back({driver.problem,
                              kind == DeviceKind::Cuda ? "run nvidia-smi, and check CUDA_VISIBLE_DEVICES"
                                                       : "run rocminfo, and check HIP_VISIBLE_DEVICES",
                              false});
  }
}

void check_cache(Facts& facts) {
  constexpr const char* remedy = "set KILN_CACHE_DIR to a folder of your own";
  facts.cache = os::cache_folder();
  if (!facts.cache) {
    facts.findings.push_back({"there is no home folder, so every process compiles anew", remedy, false});
    return;
  }
  const std::string folder = os::canonical(*facts.cache);
  std::string nearest = folder;
  while (!os::status(nearest) && os::folder_of(nearest) != nearest) nearest = os::folder_of(nearest);
  if (!os::can_write_in(nearest)) {
    facts.findings.push_back({fmt::format("{} cannot be written, so new code is not kept", folder), remedy, false});
  } else if (nearest == folder && os::status(folder).value_or(os::FileStatus{}).others_can_write) {
    facts.findings.push_back({fmt::format("other users can write {}, so it is not trusted by default", folder),
                              fmt::format("chmod go-w \"{}\"", folder), false});
  }
}

std::string cpu_compiler() { return cpu::available() ? cpu::identity(Target{}) : "none"; }

void show_vendor(const VendorFacts& facts) {
  const DriverInfo& driver = facts.driver;
  fmt::print("\n{}\n", facts.kind == DeviceKind::Cuda ? "NVIDIA" : "AMD");
  if (driver.path.empty()) {
    fmt::print("  driver    {}\n", driver.problem);
  } else {
    fmt::print("  driver    {} {}, {}\n", facts.kind == DeviceKind::Cuda ? "CUDA" : "HIP", version_text(driver.version),
               driver.path);
  }
  for (const DeviceInfo& device : driver.devices) {
    fmt::print("  {:<9} {}, {}, {} processors, {:.1f} GiB\n", to_string(device.device), device.name, device.arch,
               device.processors, static_cast<double>(device.memory_bytes) / 0x1p30);
  }
  if (facts.compilers.empty()) {
    const Target typical = parse_target(facts.kind == DeviceKind::Cuda ? "sm_61" : "gfx942");
    fmt::print("  compiler  none; for one, {}\n", vendor::install_command({typical}));
  }
  for (const vendor::CompilerInfo& compiler : facts.compilers) {
    fmt::print("  compiler  {} ({})\n", compiler.path, compiler.origin);
    if (compiler.archs.empty()) {
      fmt::print("            {}\n", compiler.problem);
    } else {
      fmt::print("            {}, for {} to {}\n", compiler.name, compiler.archs.front(), compiler.archs.back());
    }
  }
}

void show_text(const Facts& facts) {
  if (facts.target) fmt::print("target      {} ({})\n", facts.target->target.name, name_of(facts.target->source));
  fmt::print("cache       {}\n", facts.cache.value_or("none"));
  const std::string compiler = cpu_compiler();
  fmt::print("\nCPU\n  threads   {}\n  compiler  {}\n", open_device({}).info().processors,
             compiler.substr(0, compiler.find_first_of("+,")));
  for (const VendorFacts& vendor : facts.vendors) show_vendor(vendor);
  fmt::print("\n{}", facts.findings.empty() ? "No problems found.\n" : "");
  for (const Finding& finding : facts.findings) {
    fmt::print("{}: {}\n", finding.is_serious ? "problem" : "note", finding.problem);
    if (!finding.remedy.empty()) fmt::print("  to mend it: {}\n", finding.remedy);
  }
}

Json json_of(const VendorFacts& facts) {
  Json devices = Json::array();
  for (const DeviceInfo& device : facts.driver.devices) {
    devices.push_back({{"index", device.device.index},
                       {"name", device.name},
                       {"arch", device.arch},
                       {"processors", device.processors},
                       {"memory_bytes", device.memory_bytes},
                       {"clock_mhz", device.clock_mhz},
                       {"memory_gb_per_second", device.memory_gb_per_second}});
  }
  Json compilers = Json::array();
  for (const vendor::CompilerInfo& compiler : facts.compilers) {
    compilers.push_back({{"path", compiler.path},
                         {"origin", compiler.origin},
                         {"name", compiler.name},
                         {"archs", compiler.archs},
                         {"problem", compiler.problem}});
  }
  const DriverInfo& driver = facts.driver;
  const std::string version = driver.path.empty() ? "" : version_text(driver.version);
  return {{"driver", {{"path", driver.path}, {"version", version}, {"problem", driver.problem}}},
          {"devices", devices},
          {"compilers", compilers}};
}

void show_json(const Facts& facts) {
  Json report = {{"target", nullptr},
                 {"cache", facts.cache ? Json(*facts.cache) : Json()},
                 {"cpu", {{"threads", open_device({}).info().processors}, {"compiler", cpu_compiler()}}}};
  if (facts.target) {
    const Target& target = facts.target->target;
    report["target"] = {
        {"kind", name_of(target.kind)}, {"arch", target.name}, {"source", name_of(facts.target->source)}};
  }
  for (const VendorFacts& vendor : facts.vendors) report[std::string(name_of(vendor.kind))] = json_of(vendor);
  Json& findings = report["findings"] = Json::array();
  for (const Finding& finding : facts.findings) {
    findings.push_back({{"problem", finding.problem}, {"remedy", finding.remedy}, {"serious", finding.is_serious}});
  }
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

void set_framework_check(std::optional<Finding> (*check)(const DeviceInfo&)) { framework_check = check; }

void check_processor_name(const Target& target) {
  if (target.kind == TargetKind::Cpu && cpu::available()) cpu::identity(target);
}

int doctor(std::string_view arch_flag, bool json) {
  Facts facts;
  check_target(arch_flag, facts);
  check_vendors(arch_flag, facts);
  check_cache(facts);
  json ? show_json(facts) : show_text(facts);
  return std::ranges::any_of(facts.findings, &Finding::is_serious) ? 1 : 0;
}

}  // namespace kiln::tools

#include "runtime/device/resolve_target.h"

#include <algorithm>

#include "runtime/device/device.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/os.h"
#include "runtime/support/target_words.h"
#include "runtime/target/switches.h"

namespace kiln {
namespace {

/// One entry of an override: an architecture or, with no `request`, a live GPU of one vendor or of either.
struct Entry {
  std::optional<TargetRequest> request;
  std::optional<DeviceKind> kind;
};

struct Override {
  std::string text;
  TargetSource source = TargetSource::Flag;
  std::vector<Entry> entries;

  std::string quoted() const { return (source == TargetSource::Env ? "KILN_ARCH=" : "-arch ") + text; }
};

Override parse_override(std::string text, TargetSource source) {
  Override result{std::move(text), source};
  try {
    for (const std::string& word : target_words(result.text)) {
      if (word == "cuda" || word == "hip") {
        result.entries.push_back({.kind = word == "cuda" ? DeviceKind::Cuda : DeviceKind::Hip});
      } else if (lower_case(word) == "native") {
        result.entries.emplace_back();
      } else {
        for (const TargetRequest& request : parse_targets(word))
          result.entries.push_back({request, request.target.kind});
      }
    }
  } catch (const Error& error) {
    if (source == TargetSource::Env) fail("in KILN_ARCH: {}", error.what());
    throw;
  }
  return result;
}

/// With no entries if neither the flag nor the variable says anything.
Override find_override(std::string_view flag) {
  Override from_flag = parse_override(std::string(flag), TargetSource::Flag);
  if (!from_flag.entries.empty()) return from_flag;
  return parse_override(os::environment("KILN_ARCH").value_or(""), TargetSource::Env);
}

bool is_supported(const DeviceInfo& device) {
  try {
    return target_of(device).kind == device.device.kind;
  } catch (const Error&) {
    return false;
  }
}

/// The supported GPUs of a vendor, cards before integrated ones. With no vendor, of the first vendor that has any.
std::vector<DeviceInfo> live_gpus(std::optional<DeviceKind> vendor) {
  std::vector<DeviceInfo> gpus;
  for (const DeviceKind kind : {DeviceKind::Cuda, DeviceKind::Hip}) {
    if (vendor.value_or(kind) != kind || !gpus.empty()) continue;
    std::ranges::copy_if(find_driver(kind).devices, std::back_inserter(gpus), is_supported);
  }
  std::ranges::stable_sort(gpus, {}, &DeviceInfo::integrated);
  return gpus;
}

std::string list_devices(DeviceKind vendor) {
  const DriverInfo& driver = find_driver(vendor);
  std::string text = driver.devices.empty() ? driver.problem : "this machine has";
  for (const DeviceInfo& device : driver.devices) {
    text += fmt::format("{} {} ({}, {})", device.device.index == 0 ? "" : ",", to_string(device.device), device.name,
                        device.arch);
  }
  return text;
}

/// The targets of the GPUs that `entry` stands for; `native` with no GPU is the host.
std::vector<Target> live_targets(const Entry& entry, const Override& override) {
  std::vector<Target> targets;
  for (const DeviceInfo& gpu : live_gpus(entry.kind)) targets.push_back(target_of(gpu));
  if (!targets.empty()) return targets;
  if (!entry.kind) return {Target{}};
  fail("`{}` asks for a live device, but {}. Name an architecture instead, such as `-arch {}` or `KILN_ARCH={}`",
       override.quoted(), list_devices(*entry.kind), *entry.kind == DeviceKind::Cuda ? "sm_86" : "gfx942",
       *entry.kind == DeviceKind::Cuda ? "sm_86" : "gfx942");
}

/// How a GPU whose own target is `own` would run `entry`, if it can.
std::optional<ResolvedTarget> fit(const Entry& entry, const Target& own, TargetSource source) {
  if (entry.kind.value_or(own.kind) != own.kind) return std::nullopt;
  if (!entry.request) return ResolvedTarget{own, source};
  Target target = entry.request->target;
  const bool as_binary = entry.request->binary && binary_runs_on(target, own);
  if (!as_binary && !ptx_runs_on(target, own)) return std::nullopt;
  target = parse_target(target.name + forbidding_suffixes(own));
  // A later card can have less shared memory than an earlier one.
  if (target.shared_bytes > own.shared_bytes) {
    target = parse_target(fmt::format("{}:smem{}", target.name, own.shared_bytes / 1024));
  }
  return ResolvedTarget{target, source, !as_binary};
}

std::optional<ResolvedTarget> best_fit(const Override& override, const DeviceInfo& gpu) {
  const Target own = target_of(gpu);
  const auto rank = [](const ResolvedTarget& choice) {
    return std::pair(choice.target.version, choice.target.forward_compatibility);
  };
  std::optional<ResolvedTarget> best;
  for (const Entry& entry : override.entries) {
    const std::optional<ResolvedTarget> choice = fit(entry, own, override.source);
    if (choice && (!best || rank(*choice) > rank(*best))) best = choice;
  }
  return best;
}

bool is_for_host(const Entry& entry) { return entry.kind == DeviceKind::Cpu; }

}  // namespace

std::string_view name_of(TargetSource source) {
  constexpr std::array<std::string_view, 4> names = {"flag", "env", "device", "default"};
  return names[static_cast<std::size_t>(source)];
}

ResolvedTarget resolve_target(std::string_view flag) {
  const Override override = find_override(flag);
  if (override.entries.empty()) {
    const std::vector<DeviceInfo> gpus = live_gpus(std::nullopt);
    return gpus.empty() ? ResolvedTarget{} : ResolvedTarget{target_of(gpus.front()), TargetSource::Device};
  }
  const Entry& first = override.entries.front();
  if (first.request) return {first.request->target, override.source, !first.request->binary};
  return {live_targets(first, override).front(), override.source};
}

ResolvedTarget resolve_target(std::string_view flag, Device device) {
  const Override override = find_override(flag);
  if (device.kind == DeviceKind::Cpu) {
    const auto entry = std::ranges::find_if(override.entries, is_for_host);
    return entry == override.entries.end() ? ResolvedTarget{} : ResolvedTarget{entry->request->target, override.source};
  }
  const DeviceInfo& gpu = open_device(device).info();
  if (std::ranges::all_of(override.entries, is_for_host)) return {target_of(gpu), TargetSource::Device};
  if (const std::optional<ResolvedTarget> best = best_fit(override, gpu)) return *best;
  fail("`{}` cannot run on {} ({}), which is {}. Name that, or leave the target unset", override.quoted(),
       to_string(device), gpu.name, gpu.arch);
}

Device choose_device(std::string_view flag) {
  Override override = find_override(flag);
  if (override.entries.empty()) override.entries.emplace_back();
  for (const Entry& entry : override.entries) {
    if (is_for_host(entry)) return {};
    for (const DeviceInfo& gpu : live_gpus(entry.kind)) {
      if (fit(entry, target_of(gpu), override.source)) return gpu.device;
    }
    if (!entry.kind) return {};
  }
  const Entry& first = override.entries.front();
  if (!first.request) live_targets(first, override);
  fail("no device can run `{}`: {}", override.quoted(), list_devices(*first.kind));
}

Device default_device() { return choose_device(""); }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = live_gpus(DeviceKind::Cuda);
  std::ranges::move(live_gpus(DeviceKind::Hip), std::back_inserter(all));
  all.push_back(open_device({}).info());
  return all;
}

std::vector<TargetRequest> expand_targets(std::string_view text) {
  const Override override = parse_override(std::string(text), TargetSource::Flag);
  std::string names;
  for (const Entry& entry : override.entries) {
    if (entry.request) {
      names += to_string(*entry.request) + ",";
    } else {
      for (const Target& target : live_targets(entry, override)) names += target.name + ",";
    }
  }
  return parse_targets(names);
}

}  // namespace kiln

#include <algorithm>
#include <array>

#include "compiler/gpu/toolchain/compiler.h"
#include "runtime/support/fail.h"

namespace kiln::vendor {
namespace {

// Versions are in the driver's form, so that they can be compared with its.
constexpr int kFirstWithExactTargets = 12000;
constexpr int kFirstWithFamilyTargets = 12090;
constexpr int kFirstWithOwnCache = 12090;

/// An instruction that came in a later CUDA than the architecture did. The versions are those of the PTX manual.
struct LateInstruction {
  std::string_view mnemonic;
  std::string_view types;
  int first_version;
  int last_arch;  ///< Later architectures had it from the start.
  std::optional<Feature> feature;
};

constexpr auto kLateInstructions = std::to_array<LateInstruction>({
    {"\"mma.sync", ".e4m3.", 12040, 90, Feature::MmaF8},
    {"\"mma.sync", ".e5m2.", 12040, 90, Feature::MmaF8},
    {"\"cvt.", ".e4m3x2", 12010, 89, Feature::ConvertF8},
    {"\"cvt.", ".e5m2x2", 12010, 89, Feature::ConvertF8},
    {"\"wgmma.mma_async", ".s8.u8", 12040, 90, std::nullopt},
    {"\"wgmma.mma_async", ".u8.s8", 12040, 90, std::nullopt},
});

// The printer pastes in only the templates that a kernel uses, so an instruction that appears is one that is run.
bool uses(std::string_view source, const LateInstruction& instruction) {
  return std::ranges::any_of(lines_of(source), [&](std::string_view line) {
    return line.find(instruction.types, line.find(instruction.mnemonic)) != std::string_view::npos;
  });
}

void read_ptxas_report(Output& output) {
  for (const std::string_view line : lines_of(output.log)) {
    constexpr std::string_view start = "Compiling entry function '";
    if (const std::size_t position = line.find(start); position != std::string_view::npos) {
      const std::string_view rest = line.substr(position + start.size());
      output.entries.push_back({.name = std::string(rest.substr(0, rest.find('\'')))});
    } else if (line.find("(C75") != std::string_view::npos) {
      output.notices.emplace_back(line.substr(line.find("(C75")));
    } else if (!output.entries.empty()) {
      EntryReport& entry = output.entries.back();
      entry.registers = number_after(line, "Used ").value_or(entry.registers);
      entry.spill_bytes += number_before(line, " bytes spill stores").value_or(0);
      entry.stack_bytes += number_before(line, " bytes stack frame").value_or(0);
    }
  }
}

class Nvrtc final : public Compiler {
 public:
  explicit Nvrtc(const LibraryFile& file) : Compiler(TargetKind::Cuda, file) {
    bind_table(library_, nvrtc_);
    int major = 0;
    int minor = 0;
    int count = 0;
    if (calls_.version(&major, &minor) != 0 || nvrtc_.arch_count(&count) != 0 || count <= 0) fail("does not answer");
    version_ = major * 1000 + minor * 10;
    name_ = "NVRTC " + version_text(version_);
    versions_.resize(count);
    nvrtc_.archs(versions_.data());
    std::ranges::sort(versions_);
    for (const int version : versions_) archs_.push_back(fmt::format("sm_{}", version));
  }

  Plan plan(std::string_view source, const Request& request) const override {
    const Target& target = request.target;
    Plan plan{.arch = target.arch, .format = request.ptx ? CodeFormat::Ptx : CodeFormat::Cubin};
    if (!knows(target)) {
      // With no card at hand, a gap in the list more likely means a wrong name than a new card.
      const bool is_new = target.version > versions_.back() || request.driver_version != 0;
      const std::optional<int> earlier = is_new ? stand_in_for(target) : std::nullopt;
      if (!earlier) return {.obstacle = fmt::format("cannot build for {}", target.arch)};
      plan = {.arch = fmt::format("sm_{}", *earlier), .format = CodeFormat::Ptx, .is_stand_in = true};
    }
    // A cubin loads on any driver of its major version, but PTX needs one as new as the compiler.
    const bool is_ptx = plan.format == CodeFormat::Ptx;
    if (request.driver_version != 0 && request.driver_version < (is_ptx ? version_ : version_ / 1000 * 1000)) {
      plan.obstacle = fmt::format("makes {} that this driver, which is for CUDA {}, cannot load",
                                  is_ptx ? "PTX" : "code", version_text(request.driver_version));
      return plan;
    }
    for (const LateInstruction& late : kLateInstructions) {
      if (version_ >= late.first_version || target.version > late.last_arch || !uses(source, late)) continue;
      plan.obstacle = fmt::format("lacks an instruction that the kernel needs, which NVRTC {} has: {} on {}",
                                  version_text(late.first_version), late.mnemonic.substr(1), late.types);
      plan.lacked = late.feature;
    }
    return plan;
  }

  Output compile(std::string_view source, const Request& request, const Plan& plan) const override {
    const bool is_ptx = plan.format == CodeFormat::Ptx;
    std::vector<std::string> options = {"--std=c++17",
                                        "--gpu-architecture=" + (is_ptx ? "compute" + plan.arch.substr(2) : plan.arch)};
    if (!is_ptx) options.emplace_back("--ptxas-options=-v");
    // Its cache would start the driver, which a process that forks later cannot afford, and hide the report.
    if (version_ >= kFirstWithOwnCache) options.emplace_back("--no-cache");
    if (request.line_info) options.emplace_back("--generate-line-info");

    Output output = is_ptx ? run(source, options, nvrtc_.ptx_size, nvrtc_.ptx)
                           : run(source, options, calls_.binary_size, calls_.binary);
    output.format = plan.format;
    if (is_ptx) output.code.erase(output.code.find_last_not_of('\0') + 1);
    read_ptxas_report(output);
    return output;
  }

 private:
  bool knows(const Target& target) const {
    const int first = target.forward_compatibility == ForwardCompatibility::Family  ? kFirstWithFamilyTargets
                      : target.forward_compatibility == ForwardCompatibility::Exact ? kFirstWithExactTargets
                                                                                    : 0;
    return version_ >= first && std::ranges::binary_search(versions_, target.version);
  }

  /// The latest architecture before `target` that this compiler knows, if it has all of the target's instructions.
  std::optional<int> stand_in_for(const Target& target) const {
    const auto later = std::ranges::upper_bound(versions_, target.version);
    if (later == versions_.begin() || later[-1] < 50) return std::nullopt;
    constexpr Features only_a_matter_of_speed = set_of(Feature::MmaF64, Feature::MmaF8Native);
    const Target earlier = parse_target(fmt::format("sm_{}", later[-1]));
    if ((target.features & ~earlier.features & ~only_a_matter_of_speed) != 0) return std::nullopt;
    return earlier.version;
  }

  api::Nvrtc nvrtc_ = {};
  std::vector<int> versions_;
};

}  // namespace

std::unique_ptr<Compiler> load_nvrtc(const LibraryFile& file) { return std::make_unique<Nvrtc>(file); }

bool nvrtc_might_serve(int major, const Request& request) {
  if (major >= 13 && request.target.version < 75) return false;
  return request.driver_version == 0 || major <= request.driver_version / 1000;
}

}  // namespace kiln::vendor

#include <algorithm>
#include <array>
#include <mutex>

#include "compiler/gpu/toolchain/compiler.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/process.h"

namespace kiln::vendor {
namespace {

struct RiskyBuiltin {
  std::string_view call;
  Feature needs;
};

// On a target that lacks one of these, hiprtc may kill the process and not just report it.
constexpr auto kRiskyBuiltins = std::to_array<RiskyBuiltin>({
    {"bf16_1k(", Feature::MfmaBF16},
    {"mfma_i32_16x16x16i8(", Feature::MfmaI8K16},
    {"mfma_i32_16x16x32_i8(", Feature::MfmaI8K32},
    {"_w32(", Feature::WmmaRdna3},
    {"_w32_gfx12(", Feature::WmmaRdna4},
});

// The printer pastes in only the templates that a kernel uses, so a builtin that appears is one that is called.
void check_builtins(std::string_view source, const Target& target) {
  constexpr std::string_view prefix = "__builtin_amdgcn_";
  const Target hardware = parse_target(target.arch);
  for (std::size_t at = source.find(prefix); at != std::string_view::npos; at = source.find(prefix, at + 1)) {
    const std::string_view call = source.substr(at, source.find('(', at) + 1 - at);
    for (const RiskyBuiltin& builtin : kRiskyBuiltins) {
      if (call.ends_with(builtin.call) && !hardware.has(builtin.needs)) bug("{} has no {})", target.arch, call);
    }
  }
}

void check_temporary_folder() {
  const std::string folder = os::temporary_folder();
  if (!os::can_write_in(folder)) fail("hiprtc needs a temporary folder, and cannot write in {}: set TMPDIR", folder);
}

/// Clang 17 to 19 spill scalars to lanes of a vector register that they also lend to other values, and reload it over
/// the lanes that a branch has masked off. Clang 22 is known to be right. An option that LLVM lacks ends the process.
std::optional<std::string> option_for_safe_scalar_spills(int clang) {
  if (clang >= 22) return std::nullopt;
  return clang >= 18 ? "-amdgpu-prealloc-sgpr-spill-vgprs=1" : "-amdgpu-spill-sgpr-to-vgpr=0";
}

void read_resource_remarks(Output& output) {
  for (const std::string_view line : lines_of(output.log)) {
    constexpr std::string_view start = "Function Name: ";
    if (const std::size_t position = line.find(start); position != std::string_view::npos) {
      const std::string_view rest = line.substr(position + start.size());
      output.entries.push_back({.name = std::string(rest.substr(0, rest.find(' ')))});
    } else if (!output.entries.empty()) {
      EntryReport& entry = output.entries.back();
      entry.registers += number_after(line, " VGPRs: ").value_or(0) + number_after(line, " AGPRs: ").value_or(0);
      entry.spill_bytes += 4 * number_after(line, "VGPRs Spill: ").value_or(0);
      entry.stack_bytes += number_after(line, "ScratchSize [bytes/lane]: ").value_or(0);
    }
  }
}

class Hiprtc final : public Compiler {
 public:
  explicit Hiprtc(const LibraryFile& file) : Compiler(TargetKind::Hip, file) {
    // An architecture that hiprtc does not know crashes it, and only the code object manager can list them.
    api::Comgr comgr = {};
    bind_table(code_object_manager(), comgr);
    std::size_t major = 0;
    std::size_t minor = 0;
    comgr.version(&major, &minor);
    name_ = fmt::format("hiprtc with comgr {}.{}", major, minor);
    std::size_t count = 0;
    comgr.isa_count(&count);
    for (std::size_t i = 0; i < count; ++i) {
      const char* text = nullptr;
      if (comgr.isa_name(i, &text) != 0) continue;
      const std::string_view isa = text;  // amdgcn-amd-amdhsa--gfx942
      const std::size_t start = isa.find("gfx");
      if (start != std::string_view::npos && !isa.ends_with("-generic")) archs_.emplace_back(isa.substr(start));
    }
  }

  Plan plan(std::string_view /*source*/, const Request& request) const override {
    const std::string chip = fmt::format("gfx{:x}", request.target.version);
    if (std::ranges::count(archs_, chip) == 0) return {.obstacle = "cannot build for " + chip};
    return {.arch = request.target.arch, .format = CodeFormat::AmdCodeObject};
  }

  Output compile(std::string_view source, const Request& request, const Plan& plan) const override {
    check_builtins(source, request.target);
    check_temporary_folder();
    std::vector<std::string> options = {"--offload-arch=" + plan.arch,
                                        "-O3",
                                        "-std=c++17",
                                        "-nogpuinc",                // HIP's headers would need the host's C++ headers
                                        "-mcode-object-version=5",  // which every runtime from ROCm 6.0 loads
                                        "-fuse-cuid=none",          // the same bytes every time
                                        "-Rpass-analysis=kernel-resource-usage"};
    const std::vector<std::string>& own = own_options(options.front());
    options.insert(options.end(), own.begin(), own.end());
    if (request.line_info) options.emplace_back("-gline-tables-only");
    Output output = run(source, options, calls_.binary_size, calls_.binary);
    output.format = plan.format;
    read_resource_remarks(output);
    return output;
  }

 private:
  /// Those that depend on ROCm's release. No version that hiprtc or comgr reports tells the releases apart, so a source
  /// that cannot compile makes the log say which Clang this is.
  const std::vector<std::string>& own_options(const std::string& arch_option) const {
    constexpr std::string_view probe = R"(
#define TEXT(x) #x
#define TEXT_OF(x) TEXT(x)
static_assert(false, "version=" TEXT_OF(__clang_major__));
)";
    const std::scoped_lock lock(mutex_);
    if (own_options_) return *own_options_;
    std::vector<std::string> options = {"--hiprtc-no-builtin-header"};  // From ROCm 6.3; it saves most of the time.
    std::string log = log_of(probe, {arch_option, "-nogpuinc", options.front()});
    if (log.find(options.front()) != std::string::npos || !number_after(log, "version=")) {
      options.clear();
      log = log_of(probe, {arch_option});
    }
    const std::optional<int> clang = number_after(log, "version=");
    if (!clang) fail("{} cannot compile anything:\n{}", name_, log);
    if (const auto option = option_for_safe_scalar_spills(*clang)) options.insert(options.end(), {"-mllvm", *option});
    return own_options_.emplace(std::move(options));
  }

  os::Library code_object_manager() const {
    if (!companions_.empty()) return companions_.front();
    std::string problem;
    for (const char* name : os::kWindows ? std::array{"amd_comgr_3.dll", "amd_comgr_2.dll"}
                                         : std::array{"libamd_comgr.so.3", "libamd_comgr.so.2"}) {
      if (const auto library = os::Library::open(name, problem)) return *library;
    }
    fail("needs AMD's code object manager, amd_comgr, which is not beside it");
  }

  mutable os::Mutex mutex_;
  mutable std::optional<std::vector<std::string>> own_options_;
};

}  // namespace

std::unique_ptr<Compiler> load_hiprtc(const LibraryFile& file) { return std::make_unique<Hiprtc>(file); }

}  // namespace kiln::vendor

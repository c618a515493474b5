#include "runtime/target/processor.h"

#include <array>

#include "runtime/support/os/os.h"

#if defined(_M_X64) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#include "runtime/support/immortal.h"

namespace kiln::cpu {
namespace {

enum Register : std::uint8_t { Eax, Ebx, Ecx, Edx };

// The bits of XCR0 by which the operating system says that it saves these registers.
constexpr std::uint64_t kYmmState = 0x06;
constexpr std::uint64_t kZmmState = 0xE6;

// Where CPUID reports an extension.
struct Report {
  std::string_view name;
  std::uint32_t leaf;
  std::uint32_t subleaf;
  Register where;
  int bit;
  std::uint64_t state;
};

// By `Extension`.
constexpr std::array<Report, 19> kReports = {{
    {"sse3", 1, 0, Ecx, 0, 0},
    {"ssse3", 1, 0, Ecx, 9, 0},
    {"sse4.1", 1, 0, Ecx, 19, 0},
    {"sse4.2", 1, 0, Ecx, 20, 0},
    {"popcnt", 1, 0, Ecx, 23, 0},
    {"avx", 1, 0, Ecx, 28, kYmmState},
    {"f16c", 1, 0, Ecx, 29, kYmmState},
    {"fma", 1, 0, Ecx, 12, kYmmState},
    {"avx2", 7, 0, Ebx, 5, kYmmState},
    {"bmi", 7, 0, Ebx, 3, 0},
    {"bmi2", 7, 0, Ebx, 8, 0},
    {"lzcnt", 0x80000001, 0, Ecx, 5, 0},
    {"avx512f", 7, 0, Ebx, 16, kZmmState},
    {"avx512dq", 7, 0, Ebx, 17, kZmmState},
    {"avx512bw", 7, 0, Ebx, 30, kZmmState},
    {"avx512vl", 7, 0, Ebx, 31, kZmmState},
    {"avx512vnni", 7, 0, Ecx, 11, kZmmState},
    {"avx512bf16", 7, 1, Eax, 5, kZmmState},
    {"avxvnni", 7, 1, Eax, 4, kYmmState},
}};

#if defined(_M_X64) || defined(__x86_64__)

std::array<std::uint32_t, 4> cpuid(std::uint32_t leaf, std::uint32_t subleaf) {
  std::array<std::uint32_t, 4> result = {};
#ifdef _MSC_VER
  __cpuidex(reinterpret_cast<int*>(result.data()), static_cast<int>(leaf), static_cast<int>(subleaf));
#else
  __cpuid_count(leaf, subleaf, result[Eax], result[Ebx], result[Ecx], result[Edx]);
#endif
  return result;
}

std::uint64_t saved_state() {
  constexpr int kOsxsave = 27;
  if ((cpuid(1, 0)[Ecx] >> kOsxsave & 1) == 0) return 0;
#ifdef _MSC_VER
  return _xgetbv(0);
#else
  std::uint32_t low = 0;
  __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
#endif
}

Platform detect() {
  Platform platform{Isa::X86_64, os::kWindows};
  const std::uint64_t state = saved_state();
  const std::uint32_t last_basic = cpuid(0, 0)[Eax];
  const std::uint32_t last_extended = cpuid(0x80000000, 0)[Eax];
  for (const Report& report : kReports) {
    if (report.leaf > (report.leaf < 0x80000000 ? last_basic : last_extended)) continue;
    const bool present = (cpuid(report.leaf, report.subleaf)[report.where] >> report.bit & 1) != 0;
    if (present && (state & report.state) == report.state) platform.extensions |= extension_bit(report.name);
  }
  return platform;
}

#elif defined(_M_ARM64) || defined(__aarch64__)

Platform detect() { return {Isa::AArch64, os::kWindows}; }

#else

Platform detect() { return {Isa::Other, os::kWindows}; }

#endif

}  // namespace

const Platform& host_platform() {
  return immortal([] { return detect(); });
}

std::string name_of(const Platform& platform) {
  const std::string isa = platform.isa == Isa::X86_64    ? "x86-64"
                          : platform.isa == Isa::AArch64 ? "AArch64"
                                                         : "another architecture's";
  return isa + (platform.windows ? " Windows" : " Unix");
}

std::vector<std::string_view> extension_names(std::uint64_t extensions) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < 64; ++i) {
    if ((extensions >> i & 1) != 0) names.push_back(i < kReports.size() ? kReports[i].name : "a newer extension");
  }
  return names;
}

std::uint64_t extension_bit(std::string_view name) {
  for (std::size_t i = 0; i < kReports.size(); ++i) {
    if (kReports[i].name == name) return std::uint64_t{1} << i;
  }
  return 0;
}

}  // namespace kiln::cpu

// <cfenv> knows nothing of flushing, and its calls cost more than a warm launch, so this uses the control registers.

#include "runtime/support/float_mode.h"

#if defined(_M_X64) || defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace kiln {
namespace {

#if defined(_M_X64) || defined(__x86_64__)

// A mode is MXCSR, with the x87 control word above it, by which parts of the C library still round.
constexpr std::uint64_t kControls = 0x0C3F'0000'FFC0;
constexpr std::uint64_t kDefaults = 0x003F'0000'1F80;

std::uint64_t read_mode() {
  std::uint16_t x87 = kDefaults >> 32;
#ifdef __GNUC__
  asm volatile("fnstcw %0" : "=m"(x87));
#endif
  return std::uint64_t{x87} << 32 | _mm_getcsr();
}

void write_mode(std::uint64_t mode) {
#ifdef __GNUC__
  const auto x87 = static_cast<std::uint16_t>(mode >> 32);
  asm volatile("fnclex; fldcw %0" : : "m"(x87));  // A flag that is set would trap once it is unmasked.
#endif
  _mm_setcsr(static_cast<std::uint32_t>(mode));
}

#else

// A mode is AArch64's FPCR.
constexpr std::uint64_t kControls = ~std::uint64_t{0};
constexpr std::uint64_t kDefaults = 0;

std::uint64_t read_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }

#endif

bool is_default(std::uint64_t mode) { return (mode & kControls) == kDefaults; }

}  // namespace

DefaultFloatMode::DefaultFloatMode() : callers_(read_mode()) {
  if (!is_default(callers_)) write_mode((callers_ & ~kControls) | kDefaults);
}

DefaultFloatMode::~DefaultFloatMode() {
  if (!is_default(callers_)) write_mode(callers_);
}

}  // namespace kiln

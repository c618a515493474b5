#pragma once

// Runs kernel text on the CPU back end directly, with no JIT or cache in between.

#include <kiln/kernel.h>

#include <string>
#include <vector>

#include "compiler/ir/ir.h"
#include "runtime/abi/image.h"
#include "runtime/launch/binding.h"

namespace kiln::cpu::testing {

/// A row-major tensor that owns its memory.
struct Array {
  DType type = DType::F32;
  std::vector<std::int64_t> extents;
  std::vector<std::byte> bytes;

  /// All zeros.
  Array(DType type, std::vector<std::int64_t> extents);
  std::int64_t size() const { return std::ssize(bytes) / size_of(type); }
  Bits at(std::int64_t i) const { return load_scalar(type, &bytes[i * size_of(type)]); }
  void set(std::int64_t i, Bits value) { store_scalar(type, &bytes[i * size_of(type)], value); }
  View view() { return kiln::view(bytes.data(), type, extents); }
};
using Arrays = std::vector<Array>;

/// Seeded by its arguments. Floats are from -1 to 1, and integers from -100 to 100.
Array random(DType type, std::vector<std::int64_t> extents, int seed = 0);

/// The first candidate of the one kernel of a text, bound to arrays that must outlive it.
struct Instance {
  Instance(const std::string& text, Arrays& arrays, const LaunchOptions& options = {});
  Instance(const std::string& text, const std::vector<Argument>& arguments, const LaunchOptions& options = {});

  Image compile(const std::string& arch = "cpu") const;
  /// After an `@` in `arch` comes QEMU's name of a processor to emulate, as in `cpu:avx@SandyBridge`.
  void run(const std::string& arch = "cpu", int threads = 0) const;

  Binding binding;
  ir::Kernel kernel;
};

inline const std::string kEmulatedArm = "cpu:aarch64@cortex-a53";

/// False if `arch` needs an emulator that is not installed.
bool can_run(const std::string& arch);
/// The host, and each floor that it can run.
std::vector<std::string> runnable_archs();
/// The host, and those that take other paths through the back end: SSE2 with every fallback, and AArch64.
std::vector<std::string> unlike_archs();

/// Floats may differ by `tolerance` times one more than their size.
void expect_close(const Arrays& actual, const Arrays& expected, double tolerance);
void expect_as_interpreted(const std::string& text, const Arrays& arrays, double tolerance = 0,
                           const std::vector<std::string>& archs = {"cpu"});

}  // namespace kiln::cpu::testing

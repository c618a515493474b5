#pragma once

#include <kiln/kernel.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

namespace store {
struct BundleContents;
}

/// Kernels that `kiln bundle` or `Jit::bundle` compiled ahead of time. Copies are cheap, and a `Kernel` may outlive it.
///
///     const kiln::Kernel gemm = kiln::Bundle("kernels.kbundle").kernel("gemm");
///
/// A bundle is machine code: load only those that you would run as a program.
class Bundle {
 public:
  /// Reads a file. Throws `Error` if it is missing, damaged or of a newer format.
  explicit Bundle(const std::string& path);
  /// The same for a file's contents, which need not outlive the call. `name` is for messages.
  static Bundle from_bytes(std::string_view bytes, const std::string& name = "the bundle");

  std::vector<std::string> kernel_names() const;
  /// `name` may be left out if there is only one. A launch that no image serves throws `Error`, saying what to add.
  Kernel kernel(std::string_view name = {}) const;

  /// The contents of its file.
  std::string bytes() const;
  /// Writes the whole file or, if it cannot, leaves what was there.
  void save(const std::string& path) const;

  /// For Kiln's own tools.
  const std::shared_ptr<const store::BundleContents>& contents() const { return contents_; }
  const std::string& name() const { return name_; }

 private:
  Bundle(std::string_view bytes, std::string name);

  std::string name_;
  std::shared_ptr<const store::BundleContents> contents_;
};

}  // namespace kiln

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/program.h"
#include "runtime/support/log.h"

namespace kiln {

class Bundle;

/// Makes the tile IR of one kernel, from text or in any other way. `Program` describes the functions of these names.
class IrGenerator {
 public:
  virtual ~IrGenerator() = default;

  virtual std::vector<Candidate> candidates(const Variant& variant) const = 0;
  virtual ir::Kernel as_written(const Variant& variant, const Candidate& candidate) const = 0;
  virtual ir::Kernel instantiate(const Variant& variant, const Candidate& candidate) const = 0;
  virtual std::vector<Diagnostic> warnings(const Variant& /*variant*/) const { return {}; }
};

/// One kernel, as the JIT knows it.
struct KernelSource {
  /// `kernel` may be empty if the program has only one.
  KernelSource(const Program& text, std::string_view kernel);
  /// A kernel that has no text. `digest` must change whenever its IR might.
  KernelSource(std::shared_ptr<const IrGenerator> generator, Signature signature, const std::string& digest);

  const std::string& name() const { return signature.name; }
  /// As `Jit::gradient`.
  KernelSource gradient() const;
  /// As `Program::files`, or none.
  std::span<const SourceFile> files() const;
  /// For those that have no back end to choose one.
  ir::Kernel first_candidate(const Variant& variant) const;
  /// The same before any pass, so that the interpreter shares no mistake with the code that it checks.
  ir::Kernel reference(const Variant& variant) const;
  /// Logs those of the checker's warnings about `variant` that are new, and gives them all.
  std::vector<std::string> warn_of(const Variant& variant) const;

  std::shared_ptr<const IrGenerator> generator;
  std::optional<Program> program;  ///< if it comes from text
  Signature signature;
  std::string digest;   ///< of the kernel's name and of every file's text, but not of where the files are
  std::string lineage;  ///< the same without the library's text, so that it outlasts a release
  std::shared_ptr<KernelWarnings> warnings = std::make_shared<KernelWarnings>();
};

std::string digest_of(const std::string& kernel, const std::vector<SourceFile>& files);

inline bool is_from_library(const SourceFile& file) { return file.name.starts_with("lib:"); }
inline bool is_library_kernel(const KernelSource& kernel_source) {
  return kernel_source.program && is_from_library(kernel_source.files().front());
}
/// `lib:NAME`, even if it was asked for with its extension.
inline std::string library_name_of(const SourceFile& file) { return file.name.substr(0, file.name.rfind(".kiln")); }

/// From the text that a bundle carries. Throws `Error` if it was left out.
KernelSource kernel_source_in(const Bundle& bundle, std::string_view kernel);

}  // namespace kiln

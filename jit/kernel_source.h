#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/program.h"
#include "runtime/support/log.h"

namespace kiln {

class Bundle;

/// One kernel of a program.
struct KernelSource {
  /// `kernel` may be empty if the program has only one.
  KernelSource(Program text, std::string_view kernel);

  const std::string& name() const { return signature.name; }
  /// For those that have no back end to choose one.
  ir::Kernel first_candidate(const Variant& variant) const;
  /// The same before any pass, so that the interpreter shares no mistake with the code that it checks.
  ir::Kernel reference(const Variant& variant) const;
  /// Logs those of the checker's warnings about `variant` that are new, and gives them all.
  std::vector<std::string> warn_of(const Variant& variant) const;

  Program program;
  Signature signature;
  std::string digest;   ///< of the kernel's name and of every file's text, but not of where the files are
  std::string lineage;  ///< the same without the library's text, so that it outlasts a release
  std::shared_ptr<KernelWarnings> warnings = std::make_shared<KernelWarnings>();
};

std::string digest_of(const std::string& kernel, const std::vector<SourceFile>& files);

inline bool is_from_library(const SourceFile& file) { return file.name.starts_with("lib:"); }
/// `lib:NAME`, even if it was asked for with its extension.
inline std::string library_name_of(const SourceFile& file) { return file.name.substr(0, file.name.rfind(".kiln")); }

/// From the text that a bundle carries. Throws `Error` if it was left out.
KernelSource kernel_source_in(const Bundle& bundle, std::string_view kernel);

}  // namespace kiln

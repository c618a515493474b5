#pragma once

#include <kiln/error.h>

#include <optional>
#include <string>
#include <vector>

#include "frontend/check/backward.h"
#include "frontend/check/context.h"
#include "runtime/abi/variant.h"

namespace kiln::check {

/// No candidate meets every compile-time `require`.
class Refused : public SourceError {
 public:
  using SourceError::SourceError;
};

/// Checks one kernel of a program, for any values of its compile-time parameters.
class KernelChecker {
 public:
  KernelChecker(const syntax::Sources& sources, const syntax::KernelDeclaration& declaration);

  /// If set, `lower` adds to it. What it saw in a run that failed gives way to one that does not.
  struct Sightings {
    std::vector<Sighting> all;
    bool is_whole = false;
  }* sightings = nullptr;

  ir::Position position() const { return declaration_.name.position; }
  const Signature& signature() const { return backward_ ? backward_->signature() : forward_; }

  /// As `Program::usual_parameters`.
  std::vector<std::pair<int, std::optional<int>>> usual_parameters() const;

  /// As `Program::with_defaults`.
  void add_defaults(std::vector<std::optional<Constant>>& constants) const;
  /// As `Program::candidates`, but gives no more than `most`.
  std::vector<Candidate> candidates(const Variant& given, std::size_t most) const;
  /// Gives IR that is not yet simplified, and adds to `warnings` if that is not null.
  ir::Kernel lower(const Variant& variant, const Candidate& candidate, std::vector<Diagnostic>* warnings) const;
  /// As `Program::tape_size`.
  gradient::TapeSize tape_size(const Variant& variant, const Candidate& candidate) const;
  /// Simplifies what `lower` gave, puts it through `refuse_hazards` and `split_across_reductions`, and verifies it.
  ir::Kernel finish(ir::Kernel kernel, bool for_any_size) const;

 private:
  Variant as_written(const Variant& variant) const { return backward_ ? backward_->forward_variant(variant) : variant; }
  bool is_derived() const { return backward_ || tape_; }
  ir::Kernel lower_text(const Variant& variant, const Candidate& candidate, std::vector<Diagnostic>* warnings) const;
  [[noreturn]] void refuse_all(const Variant& variant, const std::vector<Candidate>& all) const;

  const syntax::Sources& sources_;
  std::shared_ptr<const syntax::KernelDeclaration> owner_;
  const syntax::KernelDeclaration& declaration_ = *owner_;  // These two are of the kernel that has the text.
  Signature signature_;
  Signature forward_ = signature_;  // with any tape
  std::optional<gradient::TapeParameter> tape_;
  std::optional<Backward> backward_;
};

}  // namespace kiln::check

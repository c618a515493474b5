#pragma once

// `kernel NAME = gradient(FORWARD)`: its signature, and the way from that to the forward kernel's.

#include <memory>
#include <string>
#include <vector>

#include "compiler/gradient/gradient.h"
#include "frontend/syntax/tree.h"
#include "runtime/abi/variant.h"

namespace kiln::check {

/// The kernel whose gradient `kernel` is, or else itself.
const syntax::KernelDeclaration& forward_kernel(const syntax::Sources& sources,
                                                const syntax::KernelDeclaration& kernel);
/// The one that has the text, since a forward kernel may be another with a tape.
const syntax::KernelDeclaration& written_kernel(const syntax::Sources& sources,
                                                const syntax::KernelDeclaration& kernel);

/// That one, with the compile-time parameters that `kernel` adds or replaces.
std::shared_ptr<const syntax::KernelDeclaration> kernel_to_check(const syntax::Sources& sources,
                                                                 const syntax::KernelDeclaration& kernel);

/// Gives a forward kernel one more output, `tape: i32[TAPE]`.
gradient::TapeParameter add_tape(Signature& forward);

class Backward {
 public:
  Backward(const syntax::Sources& sources, const syntax::KernelDeclaration& declaration, const Signature& forward);

  const Signature& signature() const { return signature_; }
  const gradient::Request& roles() const { return roles_; }
  /// Of the call whose gradient a call with `variant` takes.
  Variant forward_variant(const Variant& variant) const;
  /// `forward` is simplified.
  ir::Kernel derive(ir::Kernel forward, const Variant& variant, const std::vector<Constant>& candidate,
                    std::optional<gradient::TapeParameter> tape) const;

 private:
  void add(std::size_t forward_index, bool is_gradient, bool is_optional);
  void add_usual_parameters();
  void add_listed_parameters();
  void set_type(const syntax::Expression& type);
  void expect_all_sizes() const;
  gradient::Request request_for(const Variant& variant) const;

  const syntax::Sources& sources_;
  const syntax::KernelDeclaration& declaration_;
  Signature forward_;
  Signature signature_;
  gradient::Request roles_;
};

}  // namespace kiln::check

#pragma once

// `kernel NAME = gradient(FORWARD)`: its signature, and the way from that to the forward kernel's.

#include <string>
#include <vector>

#include "compiler/gradient/gradient.h"
#include "frontend/syntax/tree.h"
#include "runtime/abi/variant.h"

namespace kiln::check {

/// The kernel that has the text: `kernel` itself, or the one whose gradient it is.
const syntax::KernelDeclaration& written_kernel(const syntax::Sources& sources,
                                                const syntax::KernelDeclaration& kernel);

class Backward {
 public:
  Backward(const syntax::Sources& sources, const syntax::KernelDeclaration& declaration, const Signature& forward);

  const Signature& signature() const { return signature_; }
  /// Of the call whose gradient a call with `variant` takes.
  Variant forward_variant(const Variant& variant) const;
  /// `forward` is simplified.
  ir::Kernel derive(ir::Kernel forward, const Variant& variant) const;

 private:
  void add(std::size_t forward_index, bool is_gradient, bool is_optional);
  void add_usual_parameters();
  void add_listed_parameters();
  void expect_all_sizes() const;
  gradient::Request request_for(const Variant& variant) const;

  const syntax::Sources& sources_;
  const syntax::KernelDeclaration& declaration_;
  Signature forward_;
  Signature signature_;
  gradient::Request roles_;
};

}  // namespace kiln::check

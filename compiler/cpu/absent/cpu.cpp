// The CPU back end of a build without LLVM.

#include "compiler/cpu/cpu.h"

#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

[[noreturn]] void refuse(const Target& target) {
  fail(
      "cannot compile for {}: this Kiln was built without LLVM (KILN_WITH_LLVM=OFF). Use a build that has it, or a "
      "bundle or warmed cache that one made",
      target.name);
}

}  // namespace

bool available() { return false; }

std::string identity(const Target& target) { refuse(target); }

std::unique_ptr<PriceList> price_list(const ir::Kernel&, const Variant&, const Target& target) { refuse(target); }

// NOLINTBEGIN(performance-unnecessary-value-param): the signatures are the header's
Image compile(ir::Kernel, const Variant&, const Schedule&, const Target& target) { refuse(target); }

std::string emit_source(ir::Kernel, const Variant&, const Schedule&, const Target& target) { refuse(target); }

Explanation explain(ir::Kernel, const Variant&, const Schedule&, const Target& target) { refuse(target); }
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace kiln::cpu

// The adjoint hoists all that it can out of loops. A broadcast costs nothing where it is used, but outside it would be
// a large tile that lives through the loop, and that no loop can be strip-mined around. So each goes back to its users.

#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"

namespace kiln::gradient {
namespace {

class Sinker : public Copier {
 public:
  explicit Sinker(const ir::Kernel& kernel) : Copier(kernel), defs_(kernel) {}

  void copy(const Op& op) override {
    repeat(op.operands);
    if (!op.is<ir::Broadcast>() || is_yielded(op.result())) Copier::copy(op);
  }

 private:
  bool is_yielded(Value value) const {
    return std::ranges::any_of(defs_.users(value),
                               [](const Op* user) { return user->is<ir::For>() || user->is<ir::If>(); });
  }

  void repeat(const Values& operands) {
    for (const Value operand : operands) {
      const Op* op = defs_.defined_by<ir::Broadcast>(operand);
      if (op != nullptr && !is_yielded(operand)) Copier::copy(*op);
    }
  }

  ir::UseDef defs_;
};

}  // namespace

void sink_broadcasts(Derivation& derivation) { derivation.replace(Sinker(derivation.kernel).run()); }

}  // namespace kiln::gradient

#include "frontend/check/warnings.h"

#include "frontend/limits.h"

namespace kiln::check {

void add_warnings(const Context& context, const syntax::KernelDeclaration& kernel, std::vector<Diagnostic>& warnings) {
  const std::vector<ir::Tensor>& tensors = context.kernel.tensors;
  const auto warn = [&](ir::Position at, const std::string& message) {
    if (std::ssize(warnings) < limits::kErrors)
      warnings.push_back(syntax::diagnose(context.sources, syntax::Severity::Warning, at, message));
  };
  std::vector<bool> is_written(tensors.size());
  ir::walk(context.kernel.body, [&](const ir::Op& op) {
    if (op.access() == nullptr || op.is<ir::Load>()) return;
    const ir::Tensor& tensor = tensors[op.access()->tensor];
    const int whole = tensor.view ? tensor.view->base : op.access()->tensor;
    const bool reads_old = op.is<ir::Atomic>() && op.as<ir::Atomic>()->op != AtomicOp::Exchange;
    if (reads_old && !is_written[whole] && tensor.access == Access::Out) {
      warn(op.position, fmt::format("nothing clears `{}` before this atomic; store to it in an earlier `parallel`, or "
                                    "declare it `inout`",
                                    tensor.name));
    }
    is_written[whole] = true;
  });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].access != Access::Out || tensors[i].view || is_written[i]) continue;
    warn(kernel.parameters[*tensors[i].parameter].name.position,
         fmt::format("the output `{}` is never stored", tensors[i].name));
  }
}

}  // namespace kiln::check

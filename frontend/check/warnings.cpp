#include "frontend/check/warnings.h"

#include <set>
#include <tuple>

#include "frontend/limits.h"

namespace kiln::check {
namespace {

// The zeros that a load with no `else` put where its span is not live.
struct Padding {
  const ir::Op* load = nullptr;
  unsigned axes = 0;  // a bit for each axis that ends in them
};

bool is_extreme(const ir::Region& combiner) {
  const auto* only = combiner.ops.size() == 1 ? combiner.ops[0].as<ir::Elementwise>() : nullptr;
  return only != nullptr && (only->op == ScalarOp::Max || only->op == ScalarOp::Min);
}

// A reshape is followed only where it adds or drops axes of extent 1.
unsigned reshaped_axes(unsigned axes, const ir::Shape& from, const ir::Shape& to) {
  unsigned result = 0;
  std::size_t axis = 0;
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1) continue;
    while (axis < to.size() && to[axis] == 1) ++axis;
    if (axis == to.size() || to[axis] != from[i]) return 0;
    result |= (axes >> i & 1) << axis++;
  }
  return result;
}

class Linter {
 public:
  Linter(const Context& context, std::vector<std::string>& warnings)
      : context_(context), kernel_(context.kernel), warnings_(warnings), written_(kernel_.tensors.size()) {}

  void run(const syntax::KernelDeclaration& declaration) {
    ir::walk(kernel_.body, [&](const ir::Op& op) { visit(op); });
    for (std::size_t i = 0; i < kernel_.tensors.size(); ++i) {
      const ir::Tensor& tensor = kernel_.tensors[i];
      if (tensor.access != Access::Out || written_[i]) continue;
      warn(declaration.parameters[*tensor.parameter].name.position,
           fmt::format("the output `{}` is never stored", tensor.name));
    }
  }

 private:
  void warn(ir::Position at, const std::string& message, const std::vector<syntax::Note>& notes = {}) {
    if (std::ssize(warnings_) >= limits::kErrors || !warned_.emplace(at.file, at.line, at.column).second) return;
    warnings_.push_back(syntax::render(context_.sources, "warning", at, message, notes));
  }

  Padding padding_of(ir::Value value) const {
    const auto entry = paddings_.find(value);
    return entry == paddings_.end() ? Padding{} : entry->second;
  }

  // A select masks the padding, and after `abs` or squaring a zero is no larger than any live element.
  Padding padding_after(const ir::Op& op) const {
    if (const auto load = context_.padded_axes.find(op.result()); load != context_.padded_axes.end())
      return {&op, load->second};
    if (op.is<ir::Broadcast>()) return padding_of(op.operands[0]);
    if (op.is<ir::Reshape>()) {
      const Padding before = padding_of(op.operands[0]);
      return {before.load,
              reshaped_axes(before.axes, kernel_.type_of(op.operands[0]).shape, kernel_.type_of(op.result()).shape)};
    }
    const auto* elementwise = op.as<ir::Elementwise>();
    if (elementwise == nullptr || (elementwise->op > ScalarOp::Neg && elementwise->op != ScalarOp::Convert)) return {};
    if (op.operands.size() == 2 && op.operands[0] == op.operands[1]) return {};
    const Padding first = padding_of(op.operands.front());
    return first.axes != 0 ? first : padding_of(op.operands.back());
  }

  void visit_write(const ir::Op& op, const ir::TensorAccess& access) {
    const ir::Tensor& tensor = kernel_.tensors[access.tensor];
    if (op.is<ir::Atomic>() && !written_[access.tensor] && (tensor.access == Access::Out || !tensor.parameter)) {
      warn(op.position, fmt::format("nothing clears `{}` before this atomic; store to it in an earlier `parallel`{}",
                                    tensor.name, tensor.parameter ? ", or declare it `inout`" : ""));
    }
    written_[access.tensor] = true;
    for (const ir::Subscript& subscript : access.subscripts) {
      const Padding padding = padding_of(op.operands[subscript.operand]);
      // Adding the zeros of a padded value does no harm.
      const auto* atomic = op.as<ir::Atomic>();
      const bool adds_zeros = atomic != nullptr && atomic->op == ScalarOp::Add && padding_of(op.operands[0]).axes != 0;
      if (padding.axes == 0 || adds_zeros) continue;
      warn(padding.load->position,
           "past the end of its span this load gives 0, which is then an index to store to; add `else -1`",
           {{op.position, "the store is here"}});
    }
  }

  void visit(const ir::Op& op) {
    if (op.results.size() == 1) {
      if (const Padding padding = padding_after(op); padding.axes != 0) paddings_[op.result()] = padding;
    }
    if (op.access() != nullptr && !op.is<ir::Load>()) visit_write(op, *op.access());
    const auto* reduce = op.as<ir::Reduce>();
    if (reduce == nullptr || !is_extreme(op.regions[0])) return;
    if (const Padding padding = padding_of(op.operands[0]); (padding.axes >> reduce->axis & 1) != 0) {
      const ScalarOp extreme = op.regions[0].ops[0].as<ir::Elementwise>()->op;
      warn(padding.load->position,
           fmt::format("past the end of its span this load gives 0, which then counts in a `{}`; add an `else`, such "
                       "as `else {}inf`",
                       name_of(extreme), extreme == ScalarOp::Max ? "-" : ""),
           {{op.position, "the reduction is here"}});
    }
  }

  const Context& context_;
  const ir::Kernel& kernel_;
  std::vector<std::string>& warnings_;
  std::vector<bool> written_;  // by tensor
  std::unordered_map<ir::Value, Padding> paddings_;
  std::set<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>> warned_;
};

}  // namespace

void add_warnings(const Context& context, const syntax::KernelDeclaration& kernel, std::vector<std::string>& warnings) {
  Linter(context, warnings).run(kernel);
}

}  // namespace kiln::check

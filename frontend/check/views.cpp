#include "frontend/check/views.h"

#include <algorithm>

#include "frontend/check/numbers.h"
#include "frontend/limits.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using enum ScalarOp;

// Scalar arithmetic, in the kernel's own body whatever the place.
class OnHost {
 public:
  explicit OnHost(Context& context)
      : context_(context), region_(context.region, &context.kernel.body), place_(context.place, Place::Host) {}

  Tile operator()(ScalarOp op, const Tile& a, const Tile& b) const { return apply(context_, op, {a, b}); }
  Tile operator()(ScalarOp op, const Tile& a, std::int64_t b) const { return (*this)(op, a, known_integer(b)); }

  Tile divides(std::int64_t divisor, const Tile& x) const { return (*this)(Eq, (*this)(Mod, x, divisor), 0); }

  Tile argument(Input::Kind kind, int parameter, int axis = 0) const {
    const Input input{kind, static_cast<std::uint16_t>(parameter), static_cast<std::uint8_t>(axis)};
    return context_.tile(context_.builder().value(ir::Argument{input}, {}, {DType::I64, {}}));
  }

  void require(const Tile& condition, const std::string& message) const {
    if (condition.is_known() && condition.bits == 0) context_.abandon(message);
    if (!condition.is_known()) context_.builder().add(ir::Require{message}, {*condition.value}, {});
  }

 private:
  Context& context_;
  Scoped<ir::Region*> region_;
  Scoped<Place> place_;
};

void require_layout(Context& context, const ir::Tensor& base, const ir::Tensor& view) {
  const OnHost host(context);
  const int from = size_of(base.dtype);
  const int to = size_of(view.dtype);
  Tile is_empty = known_bool(false);
  Tile is_dense = known_bool(true);
  Tile is_aligned = to > from ? host.divides(to, host.argument(Input::Kind::Address, *base.parameter)) : is_dense;
  Tile elements = known_integer(1);
  for (auto axis = static_cast<int>(base.extents.size()) - 1; axis >= 0; --axis) {
    Tile extent = context.tile(base.extents[axis]);
    if (is_packed(base.dtype) && axis == std::ssize(base.extents) - 1) extent = host(Div, extent, 2);
    const Tile stride = host.argument(Input::Kind::Stride, *base.parameter, axis);
    is_empty = host(Or, is_empty, host(Eq, extent, 0));
    if (axis >= view.view->kept_axes) {
      is_dense = host(And, is_dense, host(Or, host(Eq, extent, 1), host(Eq, stride, elements)));
      elements = host(Mul, elements, extent);
    } else if (to > from) {
      is_aligned = host(And, is_aligned, host(Or, host(Eq, extent, 1), host.divides(to / from, stride)));
    }
  }
  const std::string subject = fmt::format("line {} takes a view of `{}`", context.site().line, base.name);
  host.require(host(Or, is_empty, is_dense),
               fmt::format("{}, which must be contiguous from axis {} on", subject, view.view->kept_axes));
  if (to <= from) return;
  host.require(host(Or, is_empty, is_aligned),
               fmt::format("{} as `{}`, so its address and strides must be multiples of {} bytes", subject,
                           name_of(view.dtype), to));
}

bool are_same(const Tile& a, const Tile& b) { return a.value == b.value && a.bits == b.bits; }

Tensor add_view(Context& context, const Tensor& tensor, Tensor view) {
  require_whole_bytes(context, view);
  if (!tensor.index) return view;
  std::vector<ir::Tensor>& tensors = context.kernel.tensors;
  if (std::ranges::count_if(tensors, [](const ir::Tensor& one) { return one.view.has_value(); }) == limits::kViews)
    context.stop(fmt::format("a kernel has at most {} views of tensors; make each once, with `let`", limits::kViews));
  ir::Tensor added = tensors[*tensor.index];
  if (!added.parameter) context.error("scratch has no views; declare `{}` as it is needed", tensor.name);
  const auto same = std::ranges::mismatch(tensor.extents, view.extents, are_same).in1 - tensor.extents.begin();
  const auto kept = static_cast<int>(std::min({same, std::ssize(tensor.extents) - 1, std::ssize(view.extents) - 1}));
  added.view = added.view ? ir::TensorView{added.view->base, std::min(kept, added.view->kept_axes)}
                          : ir::TensorView{*tensor.index, kept};
  added.dtype = view.dtype;
  const OnHost host(context);
  added.extents.clear();
  for (const Tile& extent : view.extents) added.extents.push_back(context.value_of(extent));
  require_layout(context, tensors[added.view->base], added);
  view.index = static_cast<int>(tensors.size());
  tensors.push_back(std::move(added));
  return view;
}

void expect_axes(Context& context, const Tensor& tensor) {
  if (tensor.extents.empty() || std::ssize(tensor.extents) > kMaxTensorRank)
    context.error("a view and its tensor have from 1 to {} axes", kMaxTensorRank);
}

Tile extent_of_view(Context& context, const StaticValue& given) {
  const Tile extent = as_index(context, given, "an extent");
  const auto defines_it = [&](const ir::Op& op) { return std::ranges::count(op.results, extent.value) != 0; };
  if (!extent.is_known() && context.place != Place::Host && std::ranges::none_of(context.kernel.body.ops, defines_it))
    context.error("the extents of a view are worked out before the launch; make it outside the `parallel`");
  return extent;
}

}  // namespace

Tensor view_as_type(Context& context, const Tensor& tensor, DType type) {
  if (type == tensor.dtype) return tensor;
  if (type == DType::Bool || tensor.dtype == DType::Bool) context.error("`bitcast` does not take or give `bool`");
  expect_axes(context, tensor);
  const auto key = std::pair(tensor.index.value_or(-1), type);
  if (tensor.index && context.views.contains(key)) return context.views.at(key);
  const OnHost host(context);
  Tensor view = tensor;
  view.dtype = type;
  Tile& last = view.extents.back();
  if (const int parts = width_of(type) / width_of(tensor.dtype); parts > 1) {
    host.require(host.divides(parts, last),
                 fmt::format("one `{}` takes {} of `{}`, and the last axis of `{}` is no multiple of that",
                             name_of(type), parts, name_of(tensor.dtype), tensor.name));
    last = host(Div, last, parts);
  } else {
    last = host(Mul, last, width_of(tensor.dtype) / width_of(type));
  }
  return context.views[key] = add_view(context, tensor, view);
}

Tensor view_as_shape(Context& context, const Tensor& tensor, const Items& extents) {
  Tensor view = tensor;
  view.extents.clear();
  for (const Item& item : extents) {
    const Scoped at(context.position, item.position);
    const auto* tuple = item.static_value.as<Tuple>();
    for (const StaticValue& extent : tuple != nullptr ? *tuple : Tuple{item.static_value})
      view.extents.push_back(extent_of_view(context, extent));
  }
  expect_axes(context, tensor);
  expect_axes(context, view);
  const OnHost host(context);
  // In `f64`, where a product cannot wrap around to the right count.
  const auto count = [&](const Tensor& counted, DType type) {
    Tile product = cast(context, known_integer(1), type);
    for (const Tile& extent : counted.extents) product = host(Mul, product, cast(context, extent, type));
    return product;
  };
  const auto open =
      std::ranges::find_if(view.extents, [](const Tile& one) { return are_same(one, known_integer(-1)); });
  if (open != view.extents.end()) {
    *open = known_integer(1);
    const Tile others = count(view, DType::I64);
    *open = host(Div, count(tensor, DType::I64), others);
  }
  const Tile wanted = count(view, DType::F64);
  Tile fits = host(Eq, count(tensor, DType::F64), wanted);
  for (const Tile& extent : view.extents) fits = host(And, fits, host(Le, known_integer(0), extent));
  // An absent tensor has the sizes of none.
  if (tensor.index) {
    host.require(fits, fmt::format("line {} reshapes `{}` to extents that do not hold just its elements",
                                   context.site().line, tensor.name));
  }
  return add_view(context, tensor, view);
}

void require_whole_bytes(Context& context, const Tensor& tensor) {
  if (!is_packed(tensor.dtype)) return;
  const OnHost host(context);
  host.require(tensor.extents.empty() ? known_bool(false) : host.divides(2, tensor.extents.back()),
               fmt::format("two `{}` share a byte, so `{}` needs a last axis of even length", name_of(tensor.dtype),
                           tensor.name));
}

}  // namespace kiln::check

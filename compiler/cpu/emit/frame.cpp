#include "compiler/cpu/emit/frame.h"

#include <algorithm>
#include <utility>

namespace kiln::cpu {
namespace {

bool same_point(const Point& a, const Point& b) {
  return a.axis == b.axis && a.lanes == b.lanes && std::ranges::equal(a.index, b.index, &Vec::same_as);
}

}  // namespace

Frame::Frame(Builder& builder, const Plan& plan, HostPlan& host, LaunchStep& step, const EntryParameters& entry)
    : builder(builder),
      plan(plan),
      host(host),
      services(entry.services),
      memory(entry.memory),
      step_(step),
      argument_array_(entry.arguments),
      bindings_(plan.tiles.size()) {}

Vec Frame::argument(Expr expr) {
  const Formula::Node node = host.launch_plan.formula.nodes[expr];
  if (node.kind == Formula::Node::Kind::Literal) return builder.constant(node.type, node.literal);
  Vec& loaded = arguments_[expr];
  if (!loaded.exists()) {
    loaded =
        builder.at_start([&] { return load(offset(argument_array_, step_.arguments.size(), DType::U64), node.type); });
    step_.arguments.push_back(expr);
  }
  return loaded;
}

void Frame::bind(ir::Value value, const View& view) {
  if (type_of(value).is_scalar()) return bind(value, view.read({}));
  binding(value).views = {view};
  for (const int axis : plan[value].transposed) {
    const View copy = memory.allocate(type_of(value), axis);
    transpose(domain_of(value), view, plan[value].lane_axis, copy, axis);
    binding(value).views.push_back(copy);
  }
}

void Frame::bind(ir::Value value, TileFunction function) {
  if (type_of(value).is_scalar()) return bind(value, function({}));
  binding(value).function = std::move(function);
  if (plan[value].fused || plan.defs.users(value).empty()) return;
  const View home = home_of(value);
  copy(value, home, plan[value].lane_axis);
  bind(value, home);
}

Vec Frame::scalar(ir::Value value) {
  if (const Vec& bound = binding(value).scalar; bound.exists()) return bound;
  return argument(host.values.at(value));
}

Vec Frame::read(ir::Value value, const Point& point) {
  if (type_of(value).is_scalar()) return scalar(value);
  const std::vector<View>& views = binding(value).views;
  if (views.empty()) return read_fused(value, point);
  const auto suits = [&](const View& view) { return point.axis == kNoAxis || view.is_contiguous_along(point.axis); };
  const auto best = std::ranges::find_if(views, suits);
  return (best == views.end() ? views.front() : *best).read(point);
}

Vec Frame::read_fused(ir::Value tile, const Point& point) {
  if (reading_depth_ == 0) reads_.clear();
  for (const Read& earlier : reads_) {
    if (earlier.value == tile && same_point(earlier.point, point)) return earlier.result;
  }
  ++reading_depth_;
  const Vec result = binding(tile).function(point);
  --reading_depth_;
  reads_.push_back({tile, point, result});
  return result;
}

Vecs Frame::read(std::span<const ir::Value> values, const Point& point) {
  if (reading_depth_++ == 0) reads_.clear();
  Vecs results;
  for (const ir::Value value : values) results.push_back(splat(read(value, point), point.lanes));
  --reading_depth_;
  return results;
}

const View* Frame::view_of(ir::Value tile) const {
  const std::vector<View>& views = bindings_[ir::index_of(tile)].views;
  return views.empty() ? nullptr : &views.front();
}

View Frame::home_of(ir::Value tile) {
  while (plan[tile].built_in) tile = *plan[tile].built_in;
  std::optional<View>& home = binding(tile).home;
  if (!home) home = memory.allocate(type_of(tile), plan[tile].lane_axis);
  return *home;
}

void Frame::offer_home(ir::Value tile, const View& view) {
  if (std::optional<View>& home = binding(tile).home; !home) home = view;
}

void Frame::copy(ir::Value tile, const View& view, int axis) {
  const View* held = view_of(tile);
  if (held != nullptr && held->address.same_as(view.address)) return;
  for_each(tile, axis, held != nullptr ? 1 : plan[tile].work,
           [&](const Point& point) { view.write(point, read(tile, point)); });
}

Domain Frame::domain_of(ir::Value tile) const {
  Domain domain;
  for (int axis = 0; axis < type_of(tile).rank(); ++axis) {
    const auto needed = needed_.find(plan[tile].dimensions[axis]);
    domain.push_back({type_of(tile).shape[axis], needed == needed_.end() ? Vec{} : needed->second});
  }
  return domain;
}

int Frame::width_for(int extent, int weight, int most_vectors) const {
  constexpr int kMostInstructions = 128;
  int vectors = 1;
  while (vectors < most_vectors && 2 * vectors * weight <= kMostInstructions &&
         extent % (2 * vectors * plan.lanes) == 0) {
    vectors *= 2;
  }
  return vectors * plan.lanes;
}

void Frame::for_each(ir::Value tile, int axis, int weight, const std::function<void(const Point&)>& visit) {
  const int width = axis == kNoAxis ? 1 : width_for(type_of(tile).shape[axis], weight);
  for_each_point(builder, domain_of(tile), axis, width, visit);
}

}  // namespace kiln::cpu

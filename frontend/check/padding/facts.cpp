#include "frontend/check/padding/facts.h"

#include <algorithm>
#include <set>

#include "compiler/ir/operands.h"

namespace kiln::check::padding {
namespace {

using enum ScalarOp;
using ir::Value;

constexpr std::ptrdiff_t kMostParts = 8;  // of one span in one value, that are told apart

Content constant_of(const Content& content) { return {content.constant}; }

void merge_into(Fact& fact, const Fact& other) {
  fact.role = std::max(fact.role, other.role);
  if (fact.content != other.content) fact.content = {};
}

// Padding in a part of a span. Different parts end at different positions, so where they meet, neither's mask holds.
bool is_part(const Fact& fact, int span) {
  return fact.mask.span() == span && fact.mask.is_cut() && fact.role > Role::Running;
}

bool share_an_axis(const Mask& a, const Mask& b) {
  return a.axes == b.axes || std::ranges::any_of(a.axes, [&](int axis) { return b.varies_along(axis); });
}

// Takes out the parts of `span`, and gives one fact for them all.
Fact take_parts(Facts& facts, int span, const Masks& masks) {
  const auto is_taken = [&](const Fact& fact) { return is_part(fact, span); };
  Fact all = *std::ranges::find_if(facts, is_taken);
  for (const Fact& fact : facts) {
    if (!is_taken(fact)) continue;
    merge_into(all, fact);
    for (const int axis : fact.mask.axes) {
      if (!all.mask.varies_along(axis)) all.mask.axes.push_back(axis);
    }
  }
  std::erase_if(facts, is_taken);
  all.mask = masks.lost(all.mask);
  return all;
}

}  // namespace

std::vector<Content> contents_of(const Facts& facts) {
  std::vector<Content> contents;
  for (const Fact& fact : facts) contents.push_back(fact.content);
  return contents;
}

FactTable::FactTable(const SpanNotes& notes, const ir::ValueTracking& tracking, Masks& masks)
    : notes_(notes), tracking_(tracking), masks_(masks), facts_(tracking.kernel.types.size()) {
  for (int span = 0; span < std::ssize(notes.spans); ++span) {
    if (const std::optional<Value> start = notes.spans[span].start.value) span_starts_[*start] = span;
  }
}

Fact FactTable::under(const Facts& facts, Value value, const Mask& mask) const {
  const auto found = std::ranges::find(facts, mask, &Fact::mask);
  Fact fact = found != facts.end() ? *found : Fact{.mask = mask, .content = {tracking_.constant(value)}};
  if (fact.content == Content{}) fact.content.copy_of = value;
  return fact;
}

void FactTable::set(Value value, Facts facts) {
  auto end = facts.begin();
  for (Fact& fact : facts) {
    if (fact.mask.is_lost() && fact.role == Role::Running) fact.role = Role::Padding;
    const bool says_nothing =
        fact.mask.is_lost() ? !fact.is_padding() : fact.role == Role::Data && !fact.content.constant;
    if (const auto twin = std::ranges::find(facts.begin(), end, fact.mask, &Fact::mask); twin != end) {
      merge_into(*twin, fact);
    } else if (!says_nothing) {
      std::swap(*end++, fact);
    }
  }
  facts.erase(end, facts.end());
  // Parts that are many, or beside one that is lost, become one lost fact.
  const auto is_too_many = [&](const Fact& fact) {
    const auto is_fellow = [&](const Fact& other) { return is_part(other, fact.mask.span()); };
    return is_fellow(fact) && std::ranges::count_if(facts, is_fellow) > (fact.mask.is_lost() ? 1 : kMostParts);
  };
  for (auto part = std::ranges::find_if(facts, is_too_many); part != facts.end();
       part = std::ranges::find_if(facts, is_too_many)) {
    facts.push_back(take_parts(facts, part->mask.span(), masks_));
  }
  if (std::ssize(facts) > 4 * kMostParts) std::erase_if(facts, [](const Fact& fact) { return !fact.is_padding(); });
  facts_[ir::index_of(value)] = std::move(facts);
}

bool FactTable::is_value_of(Value value, const Tile& tile) const {
  return tile.value ? tracking_.are_same(value, *tile.value) : tracking_.constant(value) == tile.bits;
}

std::optional<int> FactTable::span_of(const ir::Op& op, const ir::Subscript& subscript) const {
  if (subscript.kind != ir::Subscript::Kind::Span) return std::nullopt;
  const auto found = notes_.subscripts.find({ir::AccessOp(op).index(subscript), ir::AccessOp(op).limit(subscript)});
  return found != notes_.subscripts.end() ? std::optional(found->second) : std::nullopt;
}

bool FactTable::is_outside(const ir::Op& op, std::size_t axis, const Mask& mask) const {
  const ir::TensorAccess& access = *op.access();
  if (access.subscripts[axis].kind == ir::Subscript::Kind::Span) return false;
  const Fact index = under(ir::AccessOp(op).index(access.subscripts[axis]), mask);
  const Value extent = tracking_.kernel.tensors[access.tensor].extents[axis];
  return static_cast<std::int64_t>(index.content.constant.value_or(0)) < 0 ||
         (index.role == Role::Index && is_value_of(extent, notes_.spans[mask.span()].range.hi));
}

Facts FactTable::of_span(int span, int axis, Role role, Content content) const {
  const std::optional<Mask> mask = masks_.of_span(span, axis);
  return mask ? Facts{{*mask, role, content}} : Facts{};
}

Facts FactTable::of_load(const ir::Op& op) const {
  const std::vector<ir::Subscript>& subscripts = op.access()->subscripts;
  const Content fill{tracking_.constant(ir::AccessOp(op).fill())};
  const Role role = notes_.filled.contains(op.result()) ? Role::Given : Role::Padding;
  Facts facts;
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    const ir::Subscript& subscript = subscripts[axis];
    const Value first = ir::AccessOp(op).index(subscript);
    Facts found;
    if (const std::optional<int> span = span_of(op, subscript)) {
      found = of_span(*span, subscript.tile_axis, role, fill);
    } else if (subscript.kind != ir::Subscript::Kind::Span) {
      found = (*this)[first];
    } else if (const auto start = span_starts_.find(first); start != span_starts_.end()) {
      // `span(s.start, B)` is all live, but where `s` is not it may lie outside the tensor.
      const TiledSpan& twin = notes_.spans[start->second];
      if (twin.extent() == shape_of(op.result())[subscript.tile_axis] &&
          is_value_of(tracking_.kernel.tensors[op.access()->tensor].extents[axis], twin.range.hi)) {
        found = of_span(start->second, subscript.tile_axis, Role::Data, fill);
      }
    }
    for (Fact& fact : found) {
      if (subscript.kind != ir::Subscript::Kind::Span) {
        const auto leaves_tensor = [&](const ir::Subscript& any) {
          return is_outside(op, &any - subscripts.data(), fact.mask);
        };
        const bool is_filled = std::ranges::any_of(subscripts, leaves_tensor);
        fact.content = is_filled ? fill : Content{};
        if (fact.role == Role::Index) fact.role = is_filled ? role : Role::Padding;
      }
      facts.push_back(fact);
    }
  }
  return facts;
}

Fact FactTable::combine(const ir::Op& op, const std::vector<Fact>& operands) const {
  const ScalarOp kind = op.as<ir::Elementwise>()->op;
  Fact result = *std::ranges::max_element(operands, {}, &Fact::role);
  result.content = fold(tracking_.kernel, op, contents_of(operands));

  if (result.role == Role::Index && !(kind == Convert && is_integer(tracking_.kernel.type_of(op.result()).dtype))) {
    // `index(s) < limit` is `live(s)`.
    const int index = kind == Lt ? 0 : 1;
    const bool is_live = (kind == Lt || kind == Le) && operands[index].role == Role::Index &&
                         is_value_of(op.operands[1 - index], notes_.spans[result.mask.span()].range.hi);
    if (is_live) return {result.mask, Role::Given, {static_cast<Bits>(index)}};
    result.role = Role::Padding;
  }
  if (kind == Select && operands[0].content.constant && !operands[0].is_padding()) {
    result.role = std::max(operands[0].role, operands[*operands[0].content.constant != 0 ? 1 : 2].role);
  } else if (kind == Select && result.content.constant && std::max(operands[1].role, operands[2].role) == Role::Given) {
    result.role = Role::Given;
  }
  for (std::size_t i = 0; i < operands.size() && kind != Select; ++i) {
    const Fact& operand = operands[i];
    const bool decides =
        (kind == And || kind == Or) && operand.role == Role::Given && operand.content.constant &&
        operand.content.constant != neutral_operand(kind, 0, tracking_.kernel.type_of(op.result()).dtype) &&
        tracking_.kernel.type_of(op.result()).dtype == DType::Bool;
    // A neutral operand leaves a running value what it is, and a picked position that is neutral leaves no trace.
    const bool passes = result.content.copy_of && result.content == operand.content &&
                        (operand.role == Role::Running || result.mask.axes.empty());
    if (decides || passes) result.role = operand.role;
  }
  return result;
}

// Takes the parts of `span` out of `operands` where their masks do not hold for the result.
std::optional<Fact> FactTable::mix_parts(const ir::Op& op, std::vector<Facts>& operands, int span) const {
  const auto any_other = [&](const Facts& own, const auto& test) {
    return std::ranges::any_of(operands, [&](const Facts& other) { return &other != &own && test(other); });
  };
  bool is_mixed = false;
  for (Facts& own : operands) {
    // Beside the whole span a shifted part is a halo, as `x[s + 1]` would be.
    std::erase_if(own, [&](const Fact& part) {
      const auto is_whole = [&](const Fact& fact) {
        return fact.mask.span() == span && !fact.mask.is_cut() && fact.role >= Role::Given &&
               share_an_axis(fact.mask, part.mask);
      };
      return is_part(part, span) &&
             any_other(own, [&](const Facts& other) { return std::ranges::any_of(other, is_whole); });
    });
  }
  for (const Facts& own : operands) {
    for (const Fact& part : own) {
      const auto meets = [&](const Fact& fact) { return is_part(fact, span) && share_an_axis(fact.mask, part.mask); };
      const auto is_same = [&](const Fact& fact) {
        return !part.mask.is_lost() && fact.mask.pattern->cut == part.mask.pattern->cut;
      };
      is_mixed |= is_part(part, span) && any_other(own, [&](const Facts& other) {
                    return std::ranges::any_of(other, meets) && std::ranges::none_of(other, is_same);
                  });
    }
  }
  if (!is_mixed) return std::nullopt;

  // The padding of one part now meets live elements of another. That does no harm if it is neutral, or a factor of 0.
  const ScalarOp kind = op.as<ir::Elementwise>()->op;
  const DType type = tracking_.kernel.type_of(op.operands.back()).dtype;
  const bool is_magnitude =
      kind == Max && std::ranges::all_of(op.operands, [&](Value x) { return tracking_.is_never_negative(x); });
  Facts parts;
  std::vector<Content> contents;
  bool is_harmless = true;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (std::ranges::none_of(operands[i], [&](const Fact& fact) { return is_part(fact, span); })) {
      contents.push_back({tracking_.constant(op.operands[i])});
      continue;
    }
    const Content& content = contents.emplace_back(parts.emplace_back(take_parts(operands[i], span, masks_)).content);
    const std::optional<Bits> neutral = neutral_operand(kind, i, type);
    is_harmless &= (neutral && holds(content, *neutral, type)) ||
                   ((kind == Mul || kind == Fma || is_magnitude) && holds(content, 0, type)) ||
                   (kind == Add && content.copy_of && parts.back().mask.axes.empty());
  }
  const Mask mask = take_parts(parts, span, masks_).mask;
  return Fact{mask, Role::Padding, is_harmless ? fold(tracking_.kernel, op, contents) : Content{}, op.position};
}

Facts FactTable::of_elementwise(const ir::Op& op) const {
  std::vector<Facts> operands;
  std::set<int> cut_spans;
  for (const Value operand : op.operands) {
    for (const Fact& fact : operands.emplace_back((*this)[operand])) {
      if (fact.mask.is_cut()) cut_spans.insert(fact.mask.span());
    }
  }
  Facts facts;
  for (const int span : cut_spans) {
    if (const std::optional<Fact> mixed = mix_parts(op, operands, span)) facts.push_back(*mixed);
  }
  for (const Facts& own : operands) {
    for (const Fact& fact : own) {
      if (std::ranges::count(facts, fact.mask, &Fact::mask) != 0) continue;
      Facts there;
      there.reserve(operands.size());
      for (std::size_t i = 0; i < operands.size(); ++i) there.push_back(under(operands[i], op.operands[i], fact.mask));
      facts.push_back(combine(op, there));
    }
  }
  return facts;
}

Facts FactTable::of_slice(const ir::Op& op) {
  const ir::Shape& from = shape_of(op.source());
  const ir::Shape& to = shape_of(op.result());
  Facts facts;
  for (const Fact& fact : (*this)[op.source()]) {
    std::optional<Mask> mask = fact.mask;
    for (const int axis : fact.mask.axes) {
      if (mask && fact.role == Role::Running && to[axis] == 1) mask = masks_.any_along(*mask, from, axis);
    }
    if (mask) mask = masks_.slice(*mask, from, op.as<ir::Slice>()->offsets, to);
    if (!mask) continue;
    const bool is_cut_here = mask->pattern != fact.mask.pattern;
    facts.push_back({*mask, fact.role, constant_of(fact.content), is_cut_here ? op.position : fact.cut_at});
  }
  return facts;
}

Facts FactTable::of_insert(const ir::Op& op) {
  Facts facts;
  for (const bool is_part : {false, true}) {
    for (Fact fact : (*this)[op.operands[is_part ? 1 : 0]]) {
      const Mask mask = masks_.insert(fact.mask, is_part, shape_of(ir::InsertOp(op).whole()),
                                      op.as<ir::Insert>()->offsets, shape_of(ir::InsertOp(op).part()));
      fact.content = constant_of(fact.content);
      if (mask != fact.mask) {
        fact.mask = mask;
        fact.cut_at = op.position;
      } else if (std::ranges::all_of(mask.axes, [&](int axis) {
                   return shape_of(ir::InsertOp(op).whole())[axis] == shape_of(ir::InsertOp(op).part())[axis];
                 })) {
        merge_into(fact, under(op.operands[is_part ? 0 : 1], mask));
      }
      facts.push_back(fact);
    }
  }
  return facts;
}

Facts FactTable::of_gather(const ir::Op& op) const {
  Facts facts;
  for (Fact fact : (*this)[ir::GatherOp(op).table()]) {
    fact.content = constant_of(fact.content);
    if (fact.mask.varies_along(op.as<ir::Gather>()->axis))
      fact = {masks_.lost(fact.mask), fact.role, fact.content, op.position};
    facts.push_back(fact);
  }
  for (const Fact& fact : (*this)[ir::GatherOp(op).positions()])
    facts.push_back({fact.mask, fact.is_padding() ? Role::Padding : fact.role, {}, fact.cut_at});
  return facts;
}

Facts FactTable::of_old_elements(const ir::Op& atomic) const {
  Facts facts = of_load(atomic);
  std::ranges::copy_if((*this)[ir::AccessOp(atomic).value()], std::back_inserter(facts), &Fact::is_padding);
  for (Fact& fact : facts) fact = {fact.mask, fact.is_padding() ? Role::Padding : Role::Data, {}, fact.cut_at};
  return facts;
}

Facts FactTable::of_result(const ir::Op& op) {
  if (op.is<ir::Load>()) return of_load(op);
  if (op.is<ir::Atomic>()) return of_old_elements(op);
  if (const auto span = notes_.masks.find(op.result()); span != notes_.masks.end())
    return of_span(span->second, 0, Role::Given, {0});
  if (const auto span = notes_.indices.find(op.result()); span != notes_.indices.end()) {
    const bool is_shifted = !is_value_of(op.operands[1], notes_.spans[span->second].start);
    return of_span(span->second, 0, is_shifted ? Role::Padding : Role::Index, {});
  }
  if (std::ranges::all_of(op.operands, [&](Value operand) { return (*this)[operand].empty(); })) return {};
  if (op.is<ir::Elementwise>() && !op.applies(Asm)) return of_elementwise(op);
  if (op.is<ir::Gather>()) return of_gather(op);
  if (op.is<ir::Slice>()) return of_slice(op);
  if (op.is<ir::Insert>()) return of_insert(op);
  Facts facts = (*this)[op.source()];
  for (Fact& fact : facts) {
    fact.content = constant_of(fact.content);
    if (const auto* permute = op.as<ir::Permute>()) fact.mask = Masks::permute(fact.mask, permute->axes);
    if (op.is<ir::Reshape>()) fact.mask = masks_.reshape(fact.mask, shape_of(op.source()), shape_of(op.result()));
  }
  return facts;
}

Facts FactTable::join(Value a, Value b, ir::Position position) const {
  const auto has_own = [&](Value own, Value other, int span) {
    return std::ranges::any_of((*this)[own], [&](const Fact& fact) {
      return fact.mask.span() == span && fact.is_padding() && under(other, fact.mask).role == Role::Data;
    });
  };
  Facts facts;
  for (const auto& [own, other] : {std::pair(a, b), std::pair(b, a)}) {
    for (Fact fact : (*this)[own]) {
      const Fact there = under(other, fact.mask);
      // If each has padding where the other has data, no one mask holds.
      if (fact.is_padding() && there.role == Role::Data && has_own(other, own, fact.mask.span())) {
        fact = {masks_.lost(fact.mask), Role::Padding, fact.content, position};
      } else {
        merge_into(fact, there);
      }
      facts.push_back(fact);
    }
  }
  return facts;
}

}  // namespace kiln::check::padding

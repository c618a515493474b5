#include "frontend/check/padding/contents.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "compiler/analysis/combiner.h"

namespace kiln::check::padding {
namespace {

using enum ScalarOp;

constexpr std::size_t kMostSearchedItems = 3;  // of a tuple; each multiplies the search by five

Content fold_binary(ScalarOp op, DType type, const Content& a, const Content& b) {
  const auto is_neutral = [&](const Content& content, int operand) {
    const std::optional<Bits> neutral = neutral_operand(op, operand, type);
    return neutral && holds(content, *neutral, type);
  };
  if (is_neutral(b, 1)) return a;
  if (is_neutral(a, 0)) return b;
  if (op == And || op == Or || (op == Mul && !is_float(type))) {
    const Bits absorbing = op == Or ? normalize(type, ~Bits{0}) : 0;
    if (a.constant == absorbing || b.constant == absorbing) return {absorbing};
  }
  const bool is_never_less = op == Lt && (a.constant == identity_of(Min, type) || b.constant == identity_of(Max, type));
  return is_never_less ? Content{0} : Content{};
}

Content fold(ScalarOp op, DType result, DType type, std::span<const Content> operands) {
  if (std::ranges::all_of(operands, [](const Content& content) { return content.constant.has_value(); })) {
    std::array<Bits, 3> bits = {};
    std::ranges::transform(operands, bits.begin(), [](const Content& content) { return *content.constant; });
    return {evaluate(op, result, type, bits[0], bits[1], bits[2])};
  }
  if (op == Select && operands[0].constant) return operands[*operands[0].constant != 0 ? 1 : 2];
  if (op == Select) return operands[1] == operands[2] ? operands[1] : Content{};
  if (op == Fma) return fold(Add, type, type, std::array{fold(Mul, type, type, operands.first(2)), operands[2]});
  return operands.size() == 2 ? fold_binary(op, type, operands[0], operands[1]) : Content{};
}

std::vector<Content> combine(const ir::Kernel& kernel, const ir::Region& combiner, const std::vector<Content>& earlier,
                             const std::vector<Content>& later) {
  std::unordered_map<ir::Value, Content> contents;
  for (std::size_t i = 0; i < earlier.size(); ++i) {
    contents[combiner.parameters[i]] = earlier[i];
    contents[combiner.parameters[earlier.size() + i]] = later[i];
  }
  const auto contents_of = [&](const std::vector<ir::Value>& values) {
    std::vector<Content> found;
    for (const ir::Value value : values) found.push_back(contents[value]);
    return found;
  };
  for (const ir::Op& op : combiner.ops) {
    const auto* literal = op.as<ir::Literal>();
    contents[op.result()] = literal != nullptr          ? Content{literal->value}
                            : op.is<ir::WithGradient>() ? contents[op.source()]
                                                        : padding::fold(kernel, op, contents_of(op.operands));
  }
  return contents_of(combiner.yields);
}

bool extend_to_identity(const ir::Kernel& kernel, const ir::Region& combiner, std::vector<Content>& element,
                        std::size_t item, bool both_sides) {
  if (item == element.size()) return is_identity(kernel, combiner, element, both_sides);
  const DType type = kernel.type_of(combiner.yields[item]).dtype;
  const std::optional<Bits> near = element[item].constant;
  for (const std::optional<Bits> guess :
       {near, std::optional<Bits>(0), identity_of(Mul, type), identity_of(Max, type), identity_of(Min, type)}) {
    element[item] = {guess};
    if (guess && extend_to_identity(kernel, combiner, element, item + 1, both_sides)) return true;
  }
  element[item] = {near};
  return false;
}

}  // namespace

std::optional<Bits> neutral_operand(ScalarOp op, int operand, DType type) {
  if (op == Sub || op == Div) return operand == 1 ? std::optional(from_double(type, op == Div ? 1 : 0)) : std::nullopt;
  return op == Add ? 0 : identity_of(op, type);
}

bool holds(const Content& content, Bits number, DType type) {
  return content.constant == number ||
         (content.constant && is_float(type) && to_double(type, *content.constant) == to_double(type, number));
}

Content fold(const ir::Kernel& kernel, const ir::Op& op, std::span<const Content> operands) {
  return fold(op.as<ir::Elementwise>()->op, kernel.type_of(op.result()).dtype, kernel.type_of(op.operands.back()).dtype,
              operands);
}

bool is_identity(const ir::Kernel& kernel, const ir::Region& combiner, const std::vector<Content>& element,
                 bool both_sides) {
  std::vector<Content> any;
  std::vector<Content> constants;
  for (std::size_t i = 0; i < element.size(); ++i) {
    any.push_back({.copy_of = combiner.parameters[i]});
    constants.push_back({element[i].constant});
  }
  return combine(kernel, combiner, any, constants) == any &&
         (!both_sides || combine(kernel, combiner, constants, any) == any);
}

std::optional<std::vector<Bits>> find_identity(const ir::Kernel& kernel, const ir::Region& combiner,
                                               const std::vector<Content>& near, bool both_sides) {
  if (near.size() > kMostSearchedItems) return identity_of(kernel, combiner);
  std::vector<Content> element = near;
  if (!extend_to_identity(kernel, combiner, element, 0, both_sides)) return std::nullopt;
  std::vector<Bits> identity;
  for (const Content& item : element) identity.push_back(*item.constant);
  return identity;
}

std::vector<Content> repeated(const ir::Kernel& kernel, const ir::Region& combiner, std::vector<Content> element) {
  for (Content& item : element) item.copy_of.reset();
  return combine(kernel, combiner, element, element) == element ? element : std::vector<Content>(element.size());
}

}  // namespace kiln::check::padding

// The rule of a scan needs what comes before each position, even the first. For a fold with no `init` that is an
// identity, such as (1, 0) for the steps h -> a h + b. Where none is found, elements gain a flag that the identity
// lacks.

#include "compiler/gradient/normalise/identities.h"

#include <array>
#include <cmath>
#include <unordered_map>

#include "compiler/analysis/combiner.h"
#include "compiler/gradient/analysis/activity.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

constexpr std::array kGuesses = {0.0, 1.0, -HUGE_VAL, HUGE_VAL};
constexpr std::size_t kMostItemsGuessed = 5;

// A value of the combiner: a constant, or else the same as `value`.
struct Known {
  Value value{};
  std::optional<Bits> bits;
};

Known binary(ScalarOp op, DType type, const Known& a, const Known& b, Value result) {
  if (a.bits && b.bits) return {result, evaluate(op, type, type, *a.bits, *b.bits)};
  const auto is = [&](const Known& x, std::optional<Bits> bits) {
    return x.bits && bits && to_double(type, *x.bits) == to_double(type, *bits);
  };
  if (op == Mul && (is(a, 0) || is(b, 0))) return {result, 0};
  if (is(b, identity_of(op == Sub ? Add : op, type))) return a;
  return is(a, identity_of(op, type)) ? b : Known{result};
}

bool is_left_identity(const ir::Kernel& kernel, const Region& combiner, const std::vector<Bits>& guess) {
  std::unordered_map<Value, Known> known;
  const auto of = [&](Value value) { return known.contains(value) ? known.at(value) : Known{value}; };
  for (std::size_t i = 0; i < guess.size(); ++i) known[combiner.parameters[i]] = {combiner.parameters[i], guess[i]};
  for (const Op& op : combiner.ops) {
    const Value result = op.result();
    const DType type = kernel.type_of(result).dtype;
    if (const auto* literal = op.as<ir::Literal>()) known[result] = {result, literal->value};
    const auto* kind = op.as<ir::Elementwise>();
    if (kind == nullptr) continue;
    if (kind->op == Select) {
      if (const std::optional<Bits> condition = of(op.source()).bits)
        known[result] = of(op.operands[*condition != 0 ? 1 : 2]);
    } else if (kind->op == Fma) {
      known[result] =
          binary(Add, type, binary(Mul, type, of(op.lhs()), of(op.rhs()), result), of(op.operands[2]), result);
    } else if (op.operands.size() == 2 && kernel.type_of(op.lhs()).dtype == type && kind->op != Asm) {
      known[result] = binary(kind->op, type, of(op.lhs()), of(op.rhs()), result);
    }
  }
  for (std::size_t i = 0; i < guess.size(); ++i) {
    if (of(combiner.yields[i]).value != combiner.parameters[guess.size() + i]) return false;
  }
  return true;
}

class Flagger : public Copier {
 public:
  Flagger(const ir::Kernel& kernel, const Request& request) : Copier(kernel), activity_(kernel, request) {}

  void copy(const Op& op) override {
    const bool is_fold = op.is<ir::Reduce>() || op.is<ir::Scan>();
    if (!is_fold || !activity_.has_active_result(op) || !ir::FoldOp(op).inits().empty() ||
        left_identity(old, op.body()))
      return Copier::copy(op);
    e.position = op.position;
    const std::ptrdiff_t count = std::ssize(op.results);
    Values operands = all(op.operands);
    operands.insert(operands.begin() + count, e.broadcast(e.literal(DType::Bool, 1), e.shape_of(operands[0])));
    std::vector<ir::Type> types;
    for (const Value result : op.results) types.push_back(old.type_of(result));
    types.push_back({DType::Bool, types[0].shape});
    const Region combiner = e.combiner({operands.begin(), operands.begin() + count + 1}, [&](Values items) {
      const Values flags = {items[count], items.back()};
      items.pop_back();
      items.erase(items.begin() + count);
      Values combined = copy_region(op.body(), items);
      for (std::ptrdiff_t i = 0; i < count; ++i)
        combined[i] = e.apply(Select, {flags[0], combined[i], items[count + i]});
      combined.push_back(e.apply(Or, flags));
      return combined;
    });
    bind(op.results, e.emit(op.kind, operands, types, {combiner}));
  }

 private:
  Activity activity_;
};

}  // namespace

std::optional<std::vector<Bits>> left_identity(const ir::Kernel& kernel, const Region& combiner) {
  if (std::optional<std::vector<Bits>> plain = identity_of(kernel, combiner)) return plain;
  std::vector<Bits> guess(combiner.yields.size());
  // The first guess is all zeros, which the flag makes right.
  const std::size_t guesses = guess.size() <= kMostItemsGuessed ? std::size_t{1} << (2 * guess.size()) : 1;
  for (std::size_t number = 0; number < guesses; ++number) {
    for (std::size_t i = 0, digits = number; i < guess.size(); ++i, digits /= kGuesses.size())
      guess[i] = from_double(kernel.type_of(combiner.yields[i]).dtype, kGuesses[digits % kGuesses.size()]);
    if (is_left_identity(kernel, combiner, guess)) return guess;
  }
  return std::nullopt;
}

std::optional<std::vector<Bits>> two_sided_identity(const ir::Kernel& kernel, const Region& combiner) {
  const std::optional<std::vector<Bits>> left = left_identity(kernel, combiner);
  return left && is_left_identity(kernel, flipped(combiner), *left) ? left : std::nullopt;
}

std::optional<ScalarOp> plain_operation(const ir::Kernel& kernel, const Region& combiner, std::size_t i) {
  if (!identity_of(kernel, combiner)) return std::nullopt;
  const ScalarOp op = std::ranges::find(combiner.ops, combiner.yields[i], &Op::result)->as<ir::Elementwise>()->op;
  return op == Add || op == Max || op == Min ? std::optional(op) : std::nullopt;
}

void give_folds_identities(ir::Kernel& kernel, const Request& request) {
  kernel = Flagger(kernel, request).run();
  simplify(kernel);
}

}  // namespace kiln::gradient

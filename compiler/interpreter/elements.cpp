#include "compiler/interpreter/elements.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/operands.h"
#include "runtime/support/immortal.h"

namespace kiln::ir::interpreter {
namespace {

float as_f32(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
Bits bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

bool is_narrow_float(DType type) { return is_float(type) && size_of(type) < 4; }

// The `f32` encoding of every encoding of a narrower float.
const std::vector<std::uint32_t>& widening_table(DType type) {
  const auto& tables = immortal([] {
    std::array<std::vector<std::uint32_t>, kTypeTable.size()> made;
    for (const TypeRow& row : kTypeTable) {
      const DType from = row.type;
      if (!is_narrow_float(from)) continue;
      auto& table = made[static_cast<int>(from)];
      table.resize(std::size_t{1} << width_of(from));
      for (Bits bits = 0; bits < table.size(); ++bits)
        table[bits] = static_cast<std::uint32_t>(convert(DType::F32, from, bits));
    }
    return made;
  });
  return tables[static_cast<int>(type)];
}

template <typename Number>
std::vector<Number> decode(DType type, const Elements& elements) {
  std::vector<Number> numbers(elements.size());
  if (is_narrow_float(type)) {
    const std::vector<std::uint32_t>& table = widening_table(type);
    std::ranges::transform(elements, numbers.begin(), [&](Bits x) { return static_cast<Number>(as_f32(table[x])); });
  } else if (is_float(type)) {
    std::ranges::transform(elements, numbers.begin(), [&](Bits x) {
      return static_cast<Number>(type == DType::F32 ? as_f32(x) : std::bit_cast<double>(x));
    });
  } else {
    std::ranges::transform(elements, numbers.begin(), [](Bits x) { return static_cast<Number>(x); });
  }
  return numbers;
}

// Integers are summed as `u64`, which wraps as the result must.
template <typename Number>
std::vector<Number> multiply_as(const Type& a_type, const Elements& a, const Type& b_type, const Elements& b,
                                const Elements& accumulator) {
  const std::vector<Number> left = decode<Number>(a_type.dtype, a);
  const std::vector<Number> right = decode<Number>(b_type.dtype, b);
  std::vector<Number> sums = decode<Number>(widened(a_type.dtype), accumulator);
  const auto m = static_cast<std::size_t>(a_type.shape.end()[-2]);
  const auto depth = static_cast<std::size_t>(a_type.shape.back());
  const auto n = static_cast<std::size_t>(b_type.shape.back());
  for (std::size_t row = 0; row < sums.size() / n; ++row) {
    Number* sum = &sums[row * n];
    const Number* x = &left[row * depth];
    const Number* y = &right[row / m * depth * n];
    std::size_t k = 0;
    // Four terms at a time spare most of the trips to `sum`.
    for (; k + 4 <= depth; k += 4, y += 4 * n) {
      const std::array<Number, 4> f = {x[k], x[k + 1], x[k + 2], x[k + 3]};
      for (std::size_t j = 0; j < n; ++j)
        sum[j] += f[0] * y[j] + f[1] * y[n + j] + f[2] * y[2 * n + j] + f[3] * y[3 * n + j];
    }
    for (; k < depth; ++k, y += n) {
      for (std::size_t j = 0; j < n; ++j) sum[j] += x[k] * y[j];
    }
  }
  return sums;
}

Coordinates strides_of(const Shape& shape) {
  const Coordinates extents = padded(shape, 1);
  return {extents[1] * extents[2] * extents[3], extents[2] * extents[3], extents[3], 1};
}

std::int64_t offset_of(const Coordinates& at, const Coordinates& strides) {
  return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
}

void copy_box(const Shape& box, const Bits* from, const Coordinates& from_strides, Bits* to,
              const Coordinates& to_strides) {
  const Coordinates extents = padded(box, 1);
  for_each_row(extents, [&](const Coordinates& at) {
    const Stream source{from + offset_of(at, from_strides), static_cast<std::size_t>(from_strides[3])};
    Bits* target = to + offset_of(at, to_strides);
    for (std::size_t i = 0, count = static_cast<std::size_t>(extents[3]); i < count; ++i) target[i] = source[i];
  });
}

}  // namespace

Coordinates padded(const std::vector<int>& numbers, int filler) {
  Coordinates result = {filler, filler, filler, filler};
  std::ranges::copy_backward(numbers, result.end());
  return result;
}

void map_elements(ScalarOp op, DType result, DType operand, const std::array<Stream, 3>& operands, Bits* out,
                  std::size_t count) {
  const auto each = [=](const auto& compute) {
    for (std::size_t i = 0; i < count; ++i) out[i] = compute(operands[0][i], operands[1][i], operands[2][i]);
  };
  // The commonest cases skip the dispatch in `evaluate`, and must agree with it.
  if (operand == DType::F32) {
    if (op == ScalarOp::Add) return each([](Bits a, Bits b, Bits) { return bits_of(as_f32(a) + as_f32(b)); });
    if (op == ScalarOp::Sub) return each([](Bits a, Bits b, Bits) { return bits_of(as_f32(a) - as_f32(b)); });
    if (op == ScalarOp::Mul) return each([](Bits a, Bits b, Bits) { return bits_of(as_f32(a) * as_f32(b)); });
  }
  if (op == ScalarOp::Select) return each([](Bits a, Bits b, Bits c) { return a != 0 ? b : c; });
  if (op == ScalarOp::Convert && result == DType::F32 && is_narrow_float(operand)) {
    return each([table = widening_table(operand).data()](Bits a, Bits, Bits) { return table[a]; });
  }
  each([=](Bits a, Bits b, Bits c) { return evaluate(op, result, operand, a, b, c); });
}

void rearrange(const Kernel& kernel, const Op& op, const std::vector<Elements>& values, Elements& out) {
  const Shape& from = kernel.type_of(op.operands.back()).shape;
  const Shape& to = kernel.type_of(op.result()).shape;
  const Bits* source = values[index_of(op.operands.back())].data();
  Coordinates strides = strides_of(from);
  if (const auto* insert = op.as<Insert>()) {
    out = values[index_of(ir::InsertOp(op).whole())];
    return copy_box(from, source, strides, out.data() + offset_of(padded(insert->offsets, 0), strides_of(to)),
                    strides_of(to));
  }
  if (const auto* slice = op.as<Slice>()) {
    source += offset_of(padded(slice->offsets, 0), strides);
  } else if (const auto* permute = op.as<Permute>()) {
    const std::size_t front = strides.size() - from.size();
    for (std::size_t axis = 0; axis < from.size(); ++axis)
      strides[front + axis] = strides_of(from)[front + permute->axes[axis]];
  } else {
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (padded(from, 1)[axis] == 1) strides[axis] = 0;
    }
  }
  copy_box(to, source, strides, out.data(), strides_of(to));
}

void multiply(const Type& a_type, const Elements& a, const Type& b_type, const Elements& b, Elements& accumulator) {
  if (is_float(a_type.dtype)) {
    const bool is_f64 = a_type.dtype == DType::F64;
    std::ranges::transform(
        multiply_as<double>(a_type, a, b_type, b, accumulator), accumulator.begin(),
        [&](double sum) { return is_f64 ? std::bit_cast<Bits>(sum) : bits_of(static_cast<float>(sum)); });
  } else {
    std::ranges::transform(multiply_as<Bits>(a_type, a, b_type, b, accumulator), accumulator.begin(),
                           [](Bits sum) { return normalize(DType::I32, sum); });
  }
}

}  // namespace kiln::ir::interpreter

#include "compiler/gpu/lower/emit/emitter.h"

namespace kiln::gpu {
namespace {

DType stored_type(DType type) { return type == DType::Bool ? DType::U8 : type; }

}  // namespace

Emitter::Emitter(Function& function, const Target& target, layout::Threads threads)
    : Builder(function, target.has(Feature::MmaAmpere)),
      target(target),
      threads(threads),
      is_packed_(function.packed > 1),
      in_block_(assume(value(inst::Index{}, {}, DType::I32), {0, function.threads - 1})),
      thread_(is_packed_ ? bit_and(in_block_, threads.count() - 1) : in_block_),
      warp_(is_packed_ ? i32(0)
                       : assume(shuffle(inst::Shuffle::Mode::Lane, div(thread_, target.wave_width), i32(0)),
                                {0, function.threads / target.wave_width - 1})),
      block_x_(assume(value(inst::Index{inst::Index::Kind::BlockX}, {}, DType::I32), {0, kMaxGridWidth - 1})) {}

Reg Emitter::linear(std::span<const std::uint32_t> columns, Reg input) {
  std::map<int, std::uint32_t> inputs_by_shift;  // bits that move equally far move together
  for (int from = 0; from < std::ssize(columns); ++from) {
    for (const Element to : layout::bits_of(columns[from])) inputs_by_shift[std::countr_zero(to) - from] |= 1U << from;
  }
  Reg output = i32(0);
  for (const auto& [shift, mask] : inputs_by_shift) {
    const Reg part = binary(shift < 0 ? ScalarOp::Shr : ScalarOp::Shl, bit_and(input, mask), std::abs(shift));
    output = bit_xor(output, part);
  }
  return output;
}

Reg Emitter::thread_coordinate(const Layout& layout, const layout::Numbering& numbering, int axis) {
  std::vector<std::uint32_t> columns = layout.threads();
  for (std::uint32_t& column : columns) column = static_cast<std::uint32_t>(numbering.coordinate(column, axis));
  return linear(columns, thread_);
}

Reg Emitter::coordinate(const Layout& layout, const layout::Numbering& numbering, int axis, int reg) {
  return add(thread_coordinate(layout, numbering, axis), numbering.coordinate(layout.element(reg), axis));
}

Reg Emitter::is_in_shape(const ir::Shape& shape, const Layout& layout, int reg) {
  const layout::Numbering numbering(shape);
  Reg inside = boolean(true);
  for (int axis = 0; axis < numbering.rank(); ++axis)
    inside = bit_and(inside, less(coordinate(layout, numbering, axis, reg), shape[axis]));
  return inside;
}

Reg Emitter::shuffle(inst::Shuffle kind, Reg value, Reg lane) {
  if (constant_of(value) || threads.count() == 1) return value;
  const Reg result = shuffle_words(kind, value, lane);
  if (kind.mode == inst::Shuffle::Mode::Lane) shuffled_.emplace(result, FromLane{value, lane});
  return result;
}

Reg Emitter::blend(Reg condition, Reg a, Reg b) {
  const Reg chosen = select(condition, a, b);
  const auto sides = sides_of(chosen);
  if (!sides || !shuffled_.contains(sides->first) || !shuffled_.contains(sides->second)) return chosen;
  const FromLane first = shuffled_.at(sides->first);
  const FromLane second = shuffled_.at(sides->second);
  if (chosen == a || chosen == b || first.value != second.value) return chosen;
  return shuffle(inst::Shuffle::Mode::Lane, first.value, select(condition, first.lane, second.lane));
}

Reg Emitter::shuffle_words(inst::Shuffle kind, Reg value, Reg lane) {
  const DType type = type_of(value);
  if (size_of(type) == 4) return Builder::value(kind, {value, lane}, type);
  if (size_of(type) == 8) {
    const auto half = [&](int part) { return shuffle(kind, unpack(DType::U32, value, part), lane); };
    return pack(type, {half(0), half(1)});
  }
  const DType raw = is_float(type) ? unsigned_of_size(size_of(type)) : type;
  return bitcast(type, convert(raw, shuffle(kind, convert(DType::U32, bitcast(raw, value)), lane)));
}

std::vector<DType> Emitter::memory_form(DType type, int count) const {
  if (count == 1) return {stored_type(type)};
  const int bytes = size_of(type) * count;
  return std::vector<DType>(std::max(bytes / 4, 1), unsigned_of_size(std::min(bytes, 4)));
}

Regs Emitter::to_memory_form(std::span<const Reg> elements) {
  Regs stored;
  for (const Reg element : elements) stored.push_back(convert(stored_type(type_of(element)), element));
  if (stored.size() == 1) return stored;
  const std::vector<DType> form = memory_form(type_of(stored[0]), static_cast<int>(stored.size()));
  const auto elements_per_part = static_cast<int>(stored.size() / form.size());
  Regs parts;
  for (int i = 0; i < std::ssize(form); ++i) {
    const auto first = stored.begin() + i * elements_per_part;
    parts.push_back(elements_per_part == 0 ? unpack(form[i], stored[i / 2], i % 2)
                                           : pack(form[i], {first, first + elements_per_part}));
  }
  return parts;
}

Regs Emitter::from_memory_form(DType type, const Regs& parts) {
  const int elements_per_part = size_of(type_of(parts[0])) / size_of(type);
  Regs elements;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (elements_per_part == 0 && i % 2 == 0) elements.push_back(pack(type, {parts[i], parts[i + 1]}));
    for (int j = 0; j < elements_per_part; ++j)
      elements.push_back(convert(type, unpack(stored_type(type), parts[i], j)));
  }
  return elements;
}

int Emitter::allocate(SharedBuffer buffer) {
  buffer.position = position;
  buffers.push_back(std::move(buffer));
  return static_cast<int>(buffers.size()) - 1;
}

Reg Emitter::address_of(int buffer) {
  const Range range{0, target.shared_bytes, layout::ceil_log2(buffers[buffer].alignment)};
  const auto address = [&](std::optional<int> of) {
    return assume(value(inst::BufferAddress{of}, {}, DType::I32), range);
  };
  return is_packed_ ? add(address(buffer), mul(address(std::nullopt), div(in_block_, threads.count())))
                    : address(buffer);
}

void Emitter::mark(int buffer, inst::MemoryEffect::Mode mode) {
  if (!buffers[buffer].permanent) emit(inst::MemoryEffect{Space::Shared, buffer, mode});
}

}  // namespace kiln::gpu

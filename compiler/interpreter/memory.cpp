#include "compiler/interpreter/memory.h"

#include <algorithm>
#include <cstring>

#include "compiler/ir/operands.h"

namespace kiln::ir::interpreter {
namespace {

// The positions that points and spans leave live and inside the tensor. They always form a box.
struct Box {
  Coordinates first = {};
  Coordinates end = {};
  Coordinates strides = {};
  std::int64_t offset = 0;  // of `first`, in elements
  bool is_empty = false;
};

// Written so that no start or limit, however far outside, overflows.
void narrow(Box& box, std::size_t axis, std::int64_t start, std::int64_t limit, std::int64_t stride) {
  if (start >= limit || limit <= 0 || start <= -box.end[axis]) {
    box.is_empty = true;
    return;
  }
  box.first[axis] = std::max<std::int64_t>(-start, 0);
  box.end[axis] = box.first[axis] + std::min(box.end[axis] - box.first[axis], limit - (start + box.first[axis]));
  box.strides[axis] = stride;
  box.offset += (start + box.first[axis]) * stride;
}

Box box_of(const Op& op, const Shape& shape, const Memory& memory, const std::vector<Elements>& values) {
  const auto scalar = [&](int operand) { return static_cast<std::int64_t>(values[index_of(op.operands[operand])][0]); };
  Box box{.end = padded(shape, 1)};
  for (std::size_t axis = 0; axis < memory.extents.size(); ++axis) {
    const Subscript& subscript = op.access()->subscripts[axis];
    const std::int64_t index = scalar(subscript.operand);
    if (subscript.kind == Subscript::Kind::Span) {
      narrow(box, box.end.size() - shape.size() + subscript.tile_axis, index,
             std::min(scalar(subscript.operand + 1), memory.extents[axis]), memory.strides[axis]);
    } else if (subscript.kind == Subscript::Kind::Point && index >= 0 && index < memory.extents[axis]) {
      box.offset += index * memory.strides[axis];
    } else if (subscript.kind == Subscript::Kind::Point || memory.extents[axis] == 0) {
      box.is_empty = true;
    }
  }
  return box;
}

template <typename Stored>
void load_as(const Addresses& addresses, Stream fill, Bits* out) {
  for (std::size_t i = 0, count = addresses.size(); i < count; ++i) {
    Stored element{};
    if (addresses[i] != nullptr) std::memcpy(&element, addresses[i], sizeof element);
    out[i] = addresses[i] != nullptr ? static_cast<Bits>(element) : fill[i];
  }
}

template <typename Stored>
void store_as(const Addresses& addresses, const Bits* elements) {
  for (std::byte* address : addresses) {
    const auto element = static_cast<Stored>(*elements++);
    if (address != nullptr) std::memcpy(address, &element, sizeof element);
  }
}

}  // namespace

void find_addresses(const Op& op, const Shape& shape, const Memory& memory, const std::vector<Elements>& values,
                    Addresses& addresses) {
  const Coordinates extents = padded(shape, 1);
  addresses.assign(static_cast<std::size_t>(extents[0] * extents[1] * extents[2] * extents[3]), nullptr);
  const Box box = box_of(op, shape, memory, values);
  if (box.is_empty) return;
  const std::int64_t bytes = size_of(memory.dtype);
  std::byte** row = addresses.data();
  for_each_row(extents, [&](const Coordinates& at) {
    std::int64_t offset = box.offset;
    bool is_inside = true;
    for (std::size_t axis = 0; axis < 3 && is_inside; ++axis) {
      is_inside = at[axis] >= box.first[axis] && at[axis] < box.end[axis];
      if (is_inside) offset += (at[axis] - box.first[axis]) * box.strides[axis];
    }
    for (std::int64_t i = box.first[3]; is_inside && i < box.end[3]; ++i) {
      row[i] = memory.origin + (offset + (i - box.first[3]) * box.strides[3]) * bytes;
    }
    row += extents[3];
  });
  for (std::size_t axis = 0; axis < memory.extents.size(); ++axis) {
    const Subscript& subscript = op.access()->subscripts[axis];
    if (subscript.kind != Subscript::Kind::Gather) continue;
    const Elements& indices = values[index_of(ir::AccessOp(op).index(subscript))];
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      const auto index = static_cast<std::int64_t>(indices[i]);
      const bool is_inside = addresses[i] != nullptr && index >= 0 && index < memory.extents[axis];
      addresses[i] = is_inside ? addresses[i] + index * memory.strides[axis] * bytes : nullptr;
    }
  }
}

void load(DType type, const Addresses& addresses, Stream fill, Elements& out) {
  if (size_of(type) == 8) return load_as<std::uint64_t>(addresses, fill, out.data());
  if (type == DType::I32) return load_as<std::int32_t>(addresses, fill, out.data());
  if (size_of(type) == 4) return load_as<std::uint32_t>(addresses, fill, out.data());
  if (type == DType::I16) return load_as<std::int16_t>(addresses, fill, out.data());
  if (size_of(type) == 2) return load_as<std::uint16_t>(addresses, fill, out.data());
  if (type == DType::I8) return load_as<std::int8_t>(addresses, fill, out.data());
  load_as<std::uint8_t>(addresses, fill, out.data());
  if (type != DType::Bool) return;
  for (Bits& element : out) element = normalize(type, element);
}

void store(DType type, const Addresses& addresses, const Elements& elements) {
  if (size_of(type) == 8) return store_as<std::uint64_t>(addresses, elements.data());
  if (size_of(type) == 4) return store_as<std::uint32_t>(addresses, elements.data());
  if (size_of(type) == 2) return store_as<std::uint16_t>(addresses, elements.data());
  store_as<std::uint8_t>(addresses, elements.data());
}

Elements update(AtomicOp op, DType type, const Addresses& addresses, const Elements& elements,
                const Elements& expected) {
  Elements old(addresses.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (addresses[i] == nullptr) continue;
    old[i] = load_scalar(type, addresses[i]);
    store_scalar(type, addresses[i], updated(op, type, old[i], elements[i], expected[i]));
  }
  return old;
}

}  // namespace kiln::ir::interpreter

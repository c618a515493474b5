#pragma once

// The two places where a tile can be, and the moves between them.

#include <string>

#include "compiler/gpu/lower/emit/emitter.h"
#include "compiler/layout/shared_layout.h"

namespace kiln::gpu {

struct RegisterTile {
  Layout layout;
  Regs regs;

  Reg at(Element element) const { return regs[layout.register_of(element)]; }
};

/// The registers of `layout`, all of which `tile` has in the same threads.
RegisterTile rename(const RegisterTile& tile, const Layout& layout);

struct SharedTile {
  DType type = DType::F32;
  layout::SharedLayout layout;
  int buffer = 0;
  Reg address{};
  Reg origin{};                   ///< XORed into every offset
  std::uint32_t origin_bits = 0;  ///< those that `origin` may have
};

SharedTile allocate_tile(Emitter& e, DType type, layout::SharedLayout layout, std::string purpose);
SharedTile view_of(Emitter& e, SharedTile tile, const layout::View& view);
/// The part of `tile` whose element bits `bits` are those of the `i32` index.
SharedTile part_of(Emitter& e, SharedTile tile, const std::vector<Element>& bits, Reg index);

/// The address of an element, as a register and a constant.
struct SharedAddress {
  Reg base{};
  std::int64_t offset = 0;
};
/// `element` is XORed with the one that `threads`, the contributions of a thread's bits, give this thread.
SharedAddress address_in(Emitter& e, const SharedTile& tile, const std::vector<Element>& threads, Element element);

// The caller of these marks the buffer with `Emitter::touch`.
RegisterTile load_shared(Emitter& e, const SharedTile& tile, const Layout& layout);
void store_shared(Emitter& e, const SharedTile& tile, const RegisterTile& source, Reg predicate);
/// Puts zeros at the positions from `first` on along `axis`. Rows along `inner_axis` are whole vectors. It is a loop,
/// to need few registers.
void clear_shared(Emitter& e, const SharedTile& tile, const ir::Shape& shape, int inner_axis, int axis, Reg first);

}  // namespace kiln::gpu

#pragma once

#include "compiler/gpu/lower/emit/tile.h"

namespace kiln::gpu {

/// Moves a tile to another layout, by the cheapest route. All of the block must get here together.
RegisterTile convert(Emitter& e, const RegisterTile& tile, const Layout& to);

/// The same by way of shared memory, where only the owners of `tile` need hold its values.
RegisterTile exchange(Emitter& e, const RegisterTile& tile, const Layout& to);

/// The register of `choices` that the `i32` index names. Their number is a power of two.
Reg choose(Emitter& e, Regs choices, Reg index);

/// For moves that no layout describes: each result is the element of `tile` that an `i32` of `elements` names, modulo
/// the padded size.
Regs gather(Emitter& e, const RegisterTile& tile, const Regs& elements);

}  // namespace kiln::gpu

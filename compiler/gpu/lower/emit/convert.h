#pragma once

#include "compiler/gpu/lower/emit/tile.h"

namespace kiln::gpu {

/// Moves a tile to another layout, by the cheapest route. All of the block must get here together.
RegisterTile convert(Emitter& e, const RegisterTile& tile, const Layout& to);

/// The same by way of shared memory, where only the owners of `tile` need hold its values.
RegisterTile exchange(Emitter& e, const RegisterTile& tile, const Layout& to);

/// That `exchange` takes of shared memory. A larger tile goes through in rounds.
inline int most_exchange_bytes(const Target& target) { return target.shared_bytes > 64 * 1024 ? 32 * 1024 : 16 * 1024; }

/// The register of `choices` that the `i32` index names. Their number is a power of two.
Reg choose(Emitter& e, Regs choices, Reg index);

/// For moves that no layout describes: each result is the element of `tile` that an `i32` of `elements` names, modulo
/// the padded size.
Regs gather(Emitter& e, const RegisterTile& tile, const Regs& elements);

}  // namespace kiln::gpu

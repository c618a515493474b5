#pragma once

// `break`, `continue` and `return`. Tile IR has no jumps, so each leaves an `Exit` that says whether it was taken, and
// what follows it runs in a branch on that:
//
//     if done { break }           %stays = not %done
//     total += x[i]         =>    %total = if %stays { ... }
//
// A region passes its exits outwards as further results, until they meet their loop or their call.

#include <span>

#include "frontend/check/context.h"

namespace kiln::check {

/// Executes one of the three.
void leave(Context& context, const syntax::Statement& statement);

// Below, `first` is a position in `Context::exits`, and only the exits from there on count.

Tile none_taken(Context& context, std::size_t first);
/// Whether one is certain to be taken.
bool has_left(const Context& context, std::size_t first);
/// Records that one of them is taken, whichever it is.
void note_no_way_past(Context& context, std::size_t first);
/// Forgets those of one kind, which have come to where they lead.
void arrive(Context& context, std::size_t first, Exit::Kind kind);

/// The tiles that must pass out of the current region for its exits to outlast it.
std::vector<Tile*> tiles_to_pass_out(Context& context, std::size_t first);

/// What a call gives, from whichever of its `return`s is taken.
StaticValue take_result(Context& context, std::size_t first);

}  // namespace kiln::check

#pragma once

// Views made from other views. Nothing is copied, and no memory is read. A negative axis counts from the last, and
// what is out of range throws `Error`.

#include <kiln/view.h>

#include <cstdint>

namespace kiln {

/// Every `step`th index of `axis` from `begin` up to, but not including, `end`.
View slice(const View& tensor, int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1);

/// One index of `axis`, which the result lacks.
View select(const View& tensor, int axis, std::int64_t index);

/// With two axes swapped.
View transpose(const View& tensor, int first = -2, int second = -1);

/// The same elements in row-major order under other extents, one of which may be -1 for "the rest". Throws `Error` if
/// no strides can do that, as with a transposed matrix made flat.
View reshape(const View& tensor, const Dims& extents);

/// A row-major tensor that has a shape and no memory, for whatever takes the arguments of a launch but runs nothing.
/// It counts as aligned and as apart from every other, and views of it overlap as they would in memory.
View placeholder(Device device, DType type, const Dims& extents);

}  // namespace kiln

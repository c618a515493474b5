#pragma once

#include <kiln/view.h>

namespace kiln {

/// Throws `Error` for views that cannot be copied. A null `from` stands for zeros.
void check_copy(const View& to, const View* from);

/// Does what `Stream::copy` or, with a null `from`, `Stream::clear` says, on `stream` of `device`.
void copy_on_stream(const View& to, const View* from, Device device, void* stream);

}  // namespace kiln

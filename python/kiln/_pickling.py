"""Makes a pickled `Kernel` again. Stored pickles name this function, so it keeps its place and its parameters."""

from typing import Any

from kiln._kiln import Bundle, Error, Jit, Kernel, kernel_from_files


def restore(options: dict[str, Any] | None, program: bytes | str | list[tuple[bytes, bytes]], name: str) -> Kernel:
    """`options` are those of the kernel's `Jit`, if it had one. `program` is a bundle, `lib:NAME` or some files."""
    try:
        return _load(options, program, name)
    except Error:
        if not name.endswith("_backward"):
            raise
    return _load(options, program, name.removesuffix("_backward")).gradient()  # No text has a derived kernel.


def _load(options: dict[str, Any] | None, program: bytes | str | list[tuple[bytes, bytes]], name: str) -> Kernel:
    if isinstance(program, bytes):
        bundle = Bundle.from_bytes(program)
        return bundle.kernel(name) if options is None else Jit(**options).load(bundle, name)
    jit = Jit(**options or {})
    return jit.load(program, name) if isinstance(program, str) else kernel_from_files(jit, program, name)

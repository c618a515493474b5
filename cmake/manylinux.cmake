# The toolchain file for binaries that run on any Linux with glibc 2.28. KILN_MANYLINUX names an environment of
# conda-forge's that has a compiler for that glibc, LLVM and hiredis; `./dev wheel` makes one.

set(root "$ENV{KILN_MANYLINUX}")
set(CMAKE_C_COMPILER "${root}/bin/x86_64-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${root}/bin/x86_64-conda-linux-gnu-g++")
set(CMAKE_PREFIX_PATH "${root}")

# libgcc stays shared: glibc unwinds an exiting thread with the system's, and two unwinders do not mix.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static-libstdc++)
endforeach()

set(KILN_LLVM_CONFIG "${root}/bin/llvm-config" CACHE FILEPATH "The llvm-config of the LLVM to use")
foreach(library z zstd)
  set(KILN_LLVM_${library} "${root}/lib/lib${library}.a" CACHE FILEPATH "A library that LLVM needs")
endforeach()

set(KILN_BORROW_FROM /usr CACHE PATH "Where the build machine has the headers and sources of Kiln's dependencies")

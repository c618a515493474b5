kiln_add_tests(print kiln_test_support kiln_tools)

find_program(KILN_OBJDUMP NAMES llvm-objdump-22 llvm-objdump-21 llvm-objdump-20 llvm-objdump-19)
target_compile_definitions(print_tests PRIVATE
  KILN_OBJDUMP="$<$<BOOL:${KILN_OBJDUMP}>:${KILN_OBJDUMP}>"
  KILN_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  KILN_HIP_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/hip_shim.h")

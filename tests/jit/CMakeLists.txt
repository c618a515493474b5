kiln_add_tests(jit kiln_tools)
target_compile_definitions(jit_tests PRIVATE KILN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

kiln_add_tests(simulator kiln_test_support)
target_compile_definitions(simulator_tests PRIVATE KILN_AMD_LAYOUTS="${CMAKE_CURRENT_SOURCE_DIR}/amd_layouts.csv")

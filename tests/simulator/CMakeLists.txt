kiln_add_tests(simulator kiln_gpu_sim)
target_compile_definitions(simulator_tests PRIVATE KILN_AMD_LAYOUTS="${CMAKE_CURRENT_SOURCE_DIR}/amd_layouts.csv")

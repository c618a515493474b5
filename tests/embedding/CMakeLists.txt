kiln_add_tests(embedding kiln_tools kiln_fake_machine)
target_sources(embedding_tests PRIVATE ../runtime/allocations.cpp ../runtime/fixtures.cpp)
add_dependencies(embedding_tests kiln_fake_cuda kiln_fake_hip)
target_compile_definitions(embedding_tests PRIVATE KILN_FAKE_CUDA="$<TARGET_FILE:kiln_fake_cuda>"
                                                   KILN_FAKE_HIP="$<TARGET_FILE:kiln_fake_hip>")

kiln_add_tests(jit kiln_tools)
target_compile_definitions(jit_tests PRIVATE KILN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

if(KILN_FUZZ)
  add_executable(fuzz_readers fuzz_readers.cpp ../../tools/array.cpp ../../tools/npy.cpp)
  kiln_configure_target(fuzz_readers)
  target_link_libraries(fuzz_readers PRIVATE kiln_runtime)
  target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
endif()

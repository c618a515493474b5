add_subdirectory(fake)

kiln_add_tests(runtime kiln_gpu_toolchain kiln_fake_machine)
add_dependencies(runtime_tests kiln_fake_cuda kiln_fake_hip)
target_compile_definitions(runtime_tests PRIVATE KILN_FAKE_CUDA="$<TARGET_FILE:kiln_fake_cuda>"
                                                 KILN_FAKE_HIP="$<TARGET_FILE:kiln_fake_hip>")

# Where the real headers are at hand, Kiln's own declarations are checked against them.
find_path(KILN_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES include)
if(KILN_CUDA_INCLUDE AND NOT CMAKE_CROSSCOMPILING)
  target_include_directories(runtime_tests SYSTEM PRIVATE "${KILN_CUDA_INCLUDE}")
endif()

# These build with Kiln, and as a project of their own against an installed one.

cmake_minimum_required(VERSION 3.22)
project(kiln_examples LANGUAGES CXX)
if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
  enable_testing()
endif()

set(EXAMPLE_ARCH cpu CACHE STRING "The targets of the ahead-of-time example, such as cpu;sm_80;gfx942")

foreach(example custom_kernel streams mamba_block)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE kiln::kiln)
  add_test(NAME examples.${example} COMMAND ${example})
endforeach()

add_executable(ahead_of_time ahead_of_time.cpp)
kiln_add_bundle(ahead_of_time NAME example_kernels PROGRAMS softmax.kiln ARCH ${EXAMPLE_ARCH} DEFINES T=f32)
add_test(NAME examples.ahead_of_time COMMAND ahead_of_time)

add_subdirectory(generate)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(cuda_streams cuda_streams.cpp)
  target_link_libraries(cuda_streams PRIVATE kiln::kiln CUDA::cudart_static)
  add_test(NAME examples.cuda_streams COMMAND cuda_streams)
  set_tests_properties(examples.cuda_streams PROPERTIES SKIP_RETURN_CODE 77)
endif()

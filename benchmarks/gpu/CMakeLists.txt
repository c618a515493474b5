# The peers need the CUDA toolkit. Kiln itself does not.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA toolkit, so kiln_gpu_benchmark is not built")
  return()
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

add_library(kiln_cub_peer STATIC cub_peer.cu)
target_include_directories(kiln_cub_peer PRIVATE "${PROJECT_SOURCE_DIR}")
set_target_properties(kiln_cub_peer PROPERTIES CUDA_STANDARD 17)

# run.py loads it, so that Triton can take its turns in the same process.
add_library(kiln_gpu_benchmark MODULE)
kiln_configure_target(kiln_gpu_benchmark)
kiln_add_sources(kiln_gpu_benchmark .)
target_link_libraries(kiln_gpu_benchmark PRIVATE kiln::kiln kiln_cub_peer CUDA::cublasLt CUDA::cudart_static)
set_target_properties(kiln_gpu_benchmark PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

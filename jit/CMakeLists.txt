include("${PROJECT_SOURCE_DIR}/3rdparty/Hiredis.cmake")

add_library(kiln_jit STATIC cache/redis/url.cpp)
kiln_configure_target(kiln_jit)
kiln_add_sources(kiln_jit . cache tune)
kiln_embed(kiln_jit version_one_library "${CMAKE_CURRENT_SOURCE_DIR}/cache/version_one_library.bin")
target_include_directories(kiln_jit PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(kiln_jit PUBLIC kiln_frontend kiln_cpu kiln_gpu kiln_gpu_codegen kiln_gpu_sim kiln_gpu_toolchain kiln_runtime)

if(TARGET kiln_hiredis)
  target_sources(kiln_jit PRIVATE cache/redis/tier.cpp)
  target_link_libraries(kiln_jit PRIVATE kiln_hiredis)
else()
  target_sources(kiln_jit PRIVATE cache/redis/absent.cpp)
endif()

# Cache keys hold a digest of everything that decides the code, so that a changed compiler never reuses old images.
set(patterns compiler/*.h compiler/*.cpp frontend/*.h frontend/*.cpp frontend/*.kiln jit/*.h jit/*.cpp
             templates/* runtime/*.h runtime/*.cpp)
list(TRANSFORM patterns PREPEND "${PROJECT_SOURCE_DIR}/")
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${patterns})
set(digest_list "${CMAKE_CURRENT_BINARY_DIR}/compiler_sources.txt")
set(digest_source "${CMAKE_CURRENT_BINARY_DIR}/compiler_digest.cpp")
file(CONFIGURE OUTPUT "${digest_list}" CONTENT "${compiler_sources}" @ONLY)
add_custom_command(
  OUTPUT "${digest_source}"
  COMMAND "${CMAKE_COMMAND}" "-DLIST=${digest_list}" "-DOUTPUT=${digest_source}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/Digest.cmake"
  DEPENDS ${compiler_sources} "${digest_list}" Digest.cmake
  VERBATIM)
target_sources(kiln_jit PRIVATE "${digest_source}")

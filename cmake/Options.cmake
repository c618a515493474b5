# Settings that every target of Kiln's own shares.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(KILN_CCACHE ccache)
  if(KILN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${KILN_CCACHE}")
  endif()
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=lld KILN_HAS_LLD)
  if(KILN_HAS_LLD AND NOT WIN32)
    add_link_options(-fuse-ld=lld)
  endif()
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

function(kiln_set_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  if(MSVC)
    target_compile_options(${target} PRIVATE /W3 /utf-8 /permissive- /Zc:preprocessor /Zc:__cplusplus /bigobj
                                             $<$<BOOL:${KILN_WERROR}>:/WX>)
    target_compile_definitions(${target} PRIVATE NOMINMAX _CRT_SECURE_NO_WARNINGS)
  else()
    # The reference arithmetic must round after every operation, so nothing is contracted.
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
                                             $<$<BOOL:${KILN_WERROR}>:-Werror>)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_BUILD_TYPE MATCHES "Rel")
    # GCC's optimiser raises these falsely inside std::string, std::vector and std::optional once it has inlined them.
    target_compile_options(${target} PRIVATE -Wno-restrict -Wno-array-bounds -Wno-stringop-overflow
                           -Wno-stringop-overread -Wno-maybe-uninitialized -Wno-free-nonheap-object)
    # GCC may leave a function's cold part empty. In lld's unwind table that part then hides the next function, and an
    # exception that passes through it aborts the process.
    target_compile_options(${target} PRIVATE -fno-reorder-blocks-and-partition)
  endif()
  if(MINGW)
    target_compile_options(${target} PRIVATE -Wpedantic)  # MSVC has none of GCC's extensions.
  endif()
endfunction()

function(kiln_configure_target target)
  kiln_set_compile_options(${target})
  get_target_property(type ${target} TYPE)
  if(KILN_PRECOMPILE_HEADERS AND UNIX AND type STREQUAL "EXECUTABLE")
    # GCC refuses a header that was compiled with -fPIC to a file that has -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  if(KILN_PRECOMPILE_HEADERS AND target MATCHES "_tests$|_test_support$")
    target_precompile_headers(${target} REUSE_FROM kiln_test_headers)
  elseif(KILN_PRECOMPILE_HEADERS AND NOT target MATCHES "fake")  # Those do not use fmt.
    target_precompile_headers(${target} REUSE_FROM kiln_headers)
  endif()
endfunction()

# Adds every source file of the named folders, not of those below them.
function(kiln_add_sources target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cpp")
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

cmake_minimum_required(VERSION 3.22)
project(kiln VERSION 0.1.0 LANGUAGES C CXX)

option(KILN_WITH_LLVM "Build the CPU compiler, which needs LLVM 19 to 22" ON)
option(KILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WERROR "Treat warnings as errors" OFF)

include(cmake/Options.cmake)
include(cmake/Embed.cmake)
include(3rdparty/Dependencies.cmake)

add_subdirectory(runtime)
add_subdirectory(compiler)
add_subdirectory(compiler/vendor)
add_subdirectory(frontend)
add_subdirectory(frontend/jit)
add_subdirectory(tools)
include(cmake/Package.cmake)

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(GoogleTest)

# Makes the test program `<name>_tests` from the sources of the current folder.
function(kiln_add_tests name)
  add_executable(${name}_tests)
  kiln_configure_target(${name}_tests)
  kiln_add_sources(${name}_tests .)
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  if(CMAKE_CROSSCOMPILING)
    add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)  # An emulator is slow to start.
    set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  else()
    gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
  endif()
endfunction()

# These follow the source tree.
foreach(suite runtime compiler/layout compiler/passes compiler/gradient compiler/cpu compiler/gpu/block_ir
              compiler/gpu/schedule compiler/gpu/thread_ir compiler/gpu/lower compiler/gpu/codegen compiler/gpu/sim frontend jit
              kernels/mamba kernels/sequence tools)
  add_subdirectory(${suite})
endforeach()

# These go through all of it.
foreach(suite support language random embedding c_api fuzz windows)
  add_subdirectory(${suite})
endforeach()

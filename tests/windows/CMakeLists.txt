# What only a cross build can test: kiln.exe under Wine, beside a Kiln for Linux that makes its CPU code.

if(NOT WIN32 OR NOT CMAKE_CROSSCOMPILING)
  return()
endif()
set(KILN_LINUX_COMMAND "${PROJECT_SOURCE_DIR}/build/kiln" CACHE FILEPATH "A kiln for Linux that has the CPU compiler")

set(bundle "${CMAKE_CURRENT_BINARY_DIR}/kernels.kbundle")
add_test(NAME windows.make_bundle
         COMMAND "${KILN_LINUX_COMMAND}" bundle "${CMAKE_CURRENT_SOURCE_DIR}/kernels.kiln" -arch cpu:x86-64-windows
                 --debug --no-cache -o "${bundle}")
set_tests_properties(windows.make_bundle PROPERTIES FIXTURES_SETUP windows_bundle)

kiln_add_tests(windows kiln_runtime)
target_sources(windows_tests PRIVATE ../jit/folder_test.cpp ../jit/support.cpp)
target_compile_definitions(windows_tests PRIVATE KILN_BUNDLE="${bundle}")
set_tests_properties(windows PROPERTIES FIXTURES_REQUIRED windows_bundle)

add_test(NAME windows.command COMMAND "${CMAKE_COMMAND}" -E env python3 -B -m unittest -v test_command
         WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(windows.command PROPERTIES
  TIMEOUT 600
  ENVIRONMENT "KILN=$<TARGET_FILE:kiln>;KILN_LINUX=${KILN_LINUX_COMMAND};KILN_FAKE_DRIVERS=$<TARGET_FILE_DIR:kiln_fake_hip>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools")

# Each file is a unittest suite that drives the built command. Python is looked for when the tests run, since ./dev may
# have put one with NumPy on the PATH.

file(GLOB suites CONFIGURE_DEPENDS test_*.py)
foreach(suite IN LISTS suites)
  get_filename_component(name "${suite}" NAME_WE)
  string(REPLACE "test_" "cli." test "${name}")
  add_test(NAME ${test} COMMAND "${CMAKE_COMMAND}" -E env python3 -B -m unittest -v ${name}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${test} PROPERTIES
    TIMEOUT 1800
    SKIP_REGULAR_EXPRESSION "OK \\(skipped=;this suite needs NumPy"
    ENVIRONMENT "KILN=$<TARGET_FILE:kiln>;KILN_BUILD=${PROJECT_BINARY_DIR};KILN_HAS_LLVM=$<BOOL:${KILN_WITH_LLVM}>;KILN_HAS_REDIS=$<TARGET_EXISTS:kiln_hiredis>")
endforeach()

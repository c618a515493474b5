add_executable(c_api_test c_api_test.c)
set_target_properties(c_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
if(NOT MSVC)
  target_compile_options(c_api_test PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${KILN_WERROR}>:-Werror>)
endif()
target_link_libraries(c_api_test PRIVATE kiln::kiln)

foreach(test arguments errors devices ahead)
  add_test(NAME CApi.${test} COMMAND c_api_test ${test})
endforeach()

if(KILN_WITH_LLVM AND NOT CMAKE_CROSSCOMPILING)
  set(bundle "${CMAKE_CURRENT_BINARY_DIR}/gemm.kbundle")
  add_test(NAME CApi.make_bundle COMMAND kiln bundle lib:gemm -arch cpu -o "${bundle}")
  add_test(NAME CApi.bundle COMMAND c_api_test bundle "${bundle}")
  set_tests_properties(CApi.make_bundle PROPERTIES FIXTURES_SETUP c_api_bundle
                                                   ENVIRONMENT "KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")
  set_tests_properties(CApi.bundle PROPERTIES FIXTURES_REQUIRED c_api_bundle)
endif()

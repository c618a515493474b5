# Precompiles the standard headers, and GoogleTest's, on which a build at -O1 would spend half of its time. None of
# Kiln's own is among them, so that an edit rebuilds no more than it otherwise would.

set(headers algorithm array atomic chrono cmath functional map memory mutex optional ranges set span string thread
            unordered_map variant vector fmt/core.h)
list(TRANSFORM headers REPLACE ".+" "<\\0>")
file(CONFIGURE OUTPUT empty.cpp CONTENT "")

function(_kiln_precompile name library)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
  kiln_set_compile_options(${name})
  target_link_libraries(${name} PRIVATE fmt::fmt ${library})
  target_precompile_headers(${name} PRIVATE ${headers} ${ARGN})
endfunction()

_kiln_precompile(kiln_headers Threads::Threads)
if(KILN_BUILD_TESTS)
  _kiln_precompile(kiln_test_headers GTest::gmock <gmock/gmock.h>)
endif()

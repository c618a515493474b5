add_library(kiln_runtime STATIC)
kiln_configure_target(kiln_runtime)
kiln_add_sources(kiln_runtime support support/os types target abi launch device device/cpu device/gpu)
target_include_directories(kiln_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(kiln_runtime PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(support/format.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
add_subdirectory(store)

# Together these take about a tenth off a warm launch, whose switches run faster as plain branches.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set_source_files_properties(abi/executor.cpp launch/binding.cpp launch/kernel.cpp launch/recent_calls.cpp
                              launch/strided.cpp device/gpu/gpu_launch.cpp device/gpu/tensor_maps.cpp
                              PROPERTIES COMPILE_OPTIONS "-fno-jump-tables;-fno-semantic-interposition")
endif()

add_executable(launch_benchmark launch.cpp "${PROJECT_SOURCE_DIR}/tests/runtime/allocations.cpp")
kiln_configure_target(launch_benchmark)
target_link_libraries(launch_benchmark PRIVATE kiln::kiln)

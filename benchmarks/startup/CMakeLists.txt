add_executable(startup_benchmark startup.cpp)
kiln_configure_target(startup_benchmark)
target_link_libraries(startup_benchmark PRIVATE kiln::kiln)

add_executable(cpu_benchmark main.cpp)
kiln_configure_target(cpu_benchmark)
target_compile_definitions(cpu_benchmark PRIVATE KILN_BENCHMARK_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(cpu_benchmark PRIVATE kiln::kiln)

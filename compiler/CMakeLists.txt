add_library(kiln_ir STATIC)
kiln_configure_target(kiln_ir)
kiln_add_sources(kiln_ir . ir analysis interpreter passes passes/packed passes/simplify passes/split_k passes/strip_mine)
kiln_add_sources(kiln_ir gradient gradient/analysis gradient/loops gradient/normalise gradient/reverse gradient/tape gradient/updates)
target_link_libraries(kiln_ir PUBLIC kiln_runtime)

add_subdirectory(cpu)
add_subdirectory(gpu)

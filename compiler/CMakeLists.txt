add_library(kiln_ir STATIC)
kiln_configure_target(kiln_ir)
kiln_add_sources(kiln_ir . ir ir/interpreter passes passes/simplify)
target_link_libraries(kiln_ir PUBLIC kiln_runtime)

add_subdirectory(gpu/verify)
add_subdirectory(gpu/print)
add_subdirectory(gpu/sim)
add_subdirectory(gpu)

add_library(kiln_thread_ir STATIC)
kiln_configure_target(kiln_thread_ir)
kiln_add_sources(kiln_thread_ir .)
target_link_libraries(kiln_thread_ir PUBLIC kiln_ir)

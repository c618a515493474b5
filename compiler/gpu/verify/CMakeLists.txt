add_library(kiln_gpu_verify STATIC)
kiln_configure_target(kiln_gpu_verify)
kiln_add_sources(kiln_gpu_verify .)
target_link_libraries(kiln_gpu_verify PUBLIC kiln_ir)

add_library(kiln_gpu STATIC)
kiln_configure_target(kiln_gpu)
kiln_add_sources(kiln_gpu . ../layout plan emit lower passes explain)
target_link_libraries(kiln_gpu PUBLIC kiln_ir kiln_gpu_verify)

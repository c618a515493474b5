add_library(kiln_gpu_print STATIC)
kiln_configure_target(kiln_gpu_print)
kiln_add_sources(kiln_gpu_print .)
target_link_libraries(kiln_gpu_print PUBLIC kiln_gpu_verify)

file(GLOB templates CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/templates/*.h")
kiln_embed(kiln_gpu_print device_templates ${templates})

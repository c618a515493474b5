add_library(kiln_gpu_codegen STATIC)
kiln_configure_target(kiln_gpu_codegen)
kiln_add_sources(kiln_gpu_codegen .)
target_link_libraries(kiln_gpu_codegen PUBLIC kiln_thread_ir)

file(GLOB templates CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/templates/*/*.h")
kiln_embed(kiln_gpu_codegen device_templates ${templates})

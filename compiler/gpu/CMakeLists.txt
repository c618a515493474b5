foreach(part thread_ir codegen toolchain sim)
  add_subdirectory(${part})
endforeach()

add_library(kiln_gpu STATIC)
kiln_configure_target(kiln_gpu)
kiln_add_sources(kiln_gpu . ../layout schedule plan block_ir block_ir/passes units lower lower/emit thread_ir/passes explain)
target_link_libraries(kiln_gpu PUBLIC kiln_ir kiln_thread_ir)

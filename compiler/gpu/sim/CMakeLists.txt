add_library(kiln_gpu_sim STATIC)
kiln_configure_target(kiln_gpu_sim)
kiln_add_sources(kiln_gpu_sim .)
target_link_libraries(kiln_gpu_sim PUBLIC kiln_thread_ir)

# The tests spend most of their time in these loops over lanes, which only the highest level vectorises.
if(NOT MSVC)
  set_source_files_properties(lanes.cpp matrix.cpp matrix_sums.cpp races.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>
                                                                        SKIP_PRECOMPILE_HEADERS ON)
endif()

add_executable(fit_machine fit.cpp timings.cpp)
kiln_configure_target(fit_machine)
target_link_libraries(fit_machine PRIVATE kiln_tools)

include("${PROJECT_SOURCE_DIR}/3rdparty/Zlib.cmake")

# All of the command but its entry point, so that tests can link it.
add_library(kiln_tools STATIC command.cpp)
kiln_configure_target(kiln_tools)
kiln_add_sources(kiln_tools commands lsp options selftest tensors)
target_link_libraries(kiln_tools PUBLIC kiln_jit PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json kiln_zlib)

add_executable(kiln main.cpp)
kiln_configure_target(kiln)
target_link_libraries(kiln PRIVATE kiln_tools)
set_target_properties(kiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

# The extension module. It holds the command too, so that a wheel carries LLVM once.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(kiln_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS call.cpp module.cpp torch_tensors.cpp warnings.cpp)
kiln_set_compile_options(kiln_python)
target_compile_definitions(kiln_python PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_python PRIVATE kiln_tools)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _kiln LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/kiln")
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  target_link_options(kiln_python PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python.map"
                                          LINKER:--as-needed,-z,nodelete)
endif()
install(TARGETS kiln_python LIBRARY DESTINATION kiln COMPONENT python EXCLUDE_FROM_ALL)

# With links to the sources beside the module, this folder of the build serves as a PYTHONPATH.
if(NOT SKBUILD)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/kiln")
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" kiln/*)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${entry}" "${CMAKE_CURRENT_BINARY_DIR}/${entry}" SYMBOLIC)
  endforeach()
endif()

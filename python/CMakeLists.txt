# The extension module. It holds the command too, so that a wheel carries LLVM once.

find_package(Python 3.10 COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
if(NOT Python_FOUND)
  kiln_report_missing(FATAL_ERROR "The Python package needs Python 3.10 or later, with its headers." PACKAGE python3-dev)
endif()
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG QUIET NO_CMAKE_FIND_ROOT_PATH)  # It is source, so a cross build takes this machine's.
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind.\n  To install it: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

nanobind_add_module(kiln_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
                    call.cpp module.cpp signatures.cpp torch_tensors.cpp warm_calls.cpp warnings.cpp)
kiln_set_compile_options(kiln_python)
target_link_libraries(kiln_python PRIVATE kiln_tools)
target_sources(kiln_python PRIVATE xla_handler.cpp)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _kiln LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/kiln")
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  target_link_options(kiln_python PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python.map"
                                          LINKER:--as-needed,-z,nodelete)
elseif(WIN32)
  set_target_properties(kiln_python PROPERTIES SUFFIX .pyd)  # A cross build would take the suffix of its own Python.
endif()
if(MINGW)
  target_compile_definitions(Python::Module INTERFACE MS_WIN64)  # Before 3.12, pyconfig.h sets it only for MSVC.
endif()

set(in_the_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS kiln_python LIBRARY DESTINATION kiln ${in_the_wheel})
if(KILN_CPU_BUNDLE)
  cmake_path(ABSOLUTE_PATH KILN_CPU_BUNDLE BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
  install(FILES "${KILN_CPU_BUNDLE}" RENAME kiln-cpu.kbundle DESTINATION kiln ${in_the_wheel})
endif()

if(SKBUILD)
  kiln_install_notices("nanobind;robin-map" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" ${in_the_wheel})
else()
  # With links to the sources beside the module, this folder of the build serves as a PYTHONPATH.
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/kiln")
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" kiln/*)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${entry}" "${CMAKE_CURRENT_BINARY_DIR}/${entry}" SYMBOLIC)
  endforeach()
endif()

# The libraries that applications link, and their installation. Kiln's own programs link the static parts instead.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include("${CMAKE_CURRENT_LIST_DIR}/KilnBundle.cmake")

add_executable(kiln::command ALIAS kiln)
install(TARGETS kiln EXPORT kiln)
set_target_properties(kiln PROPERTIES EXPORT_NAME command)
kiln_install_notices("" DESTINATION "${CMAKE_INSTALL_DOCDIR}/notices")

# All that `cmake --install` needs, without the tests.
add_custom_target(kiln_installed)
add_dependencies(kiln_installed kiln)

if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  add_library(kiln::runtime ALIAS kiln_runtime)
  add_library(kiln::kiln ALIAS kiln_jit)
  return()
endif()

# With runtime/support/format.cpp inside, the installed files need only the system's libraries.
target_link_options(kiln PRIVATE LINKER:--as-needed)

# Makes the shared library kiln::<name> of the objects of `part`. It exports what cmake/<name>.map lists and nothing
# else, so that its LLVM meets neither the host's nor hiprtc's.
function(kiln_add_shared_library name file part headers)
  set(target ${part}_shared)
  set(exports "${PROJECT_SOURCE_DIR}/cmake/${name}.map")
  add_library(${target} SHARED $<TARGET_OBJECTS:${part}>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${headers}>)
  target_link_libraries(${target} PUBLIC ${ARGN} PRIVATE ${part})
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}"
                                        LINKER:--gc-sections,--as-needed,-Bsymbolic-functions,-z,nodelete)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
    LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}" INSTALL_RPATH $ORIGIN
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
  install(TARGETS ${target} EXPORT kiln INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(DIRECTORY "${headers}/" TYPE INCLUDE)
  add_dependencies(kiln_installed ${target})

  if(PROJECT_IS_TOP_LEVEL)
    add_library(kiln::${name} ALIAS ${part})
  else()
    add_library(kiln::${name} ALIAS ${target})
  endif()
endfunction()

kiln_add_shared_library(runtime kiln_runtime kiln_runtime "${PROJECT_SOURCE_DIR}/runtime/include")
kiln_add_shared_library(kiln kiln kiln_jit "${PROJECT_SOURCE_DIR}/jit/include" kiln_runtime_shared)

# Its paths start from its own, so that an installation can be moved.
function(kiln_add_pkg_config name file requires description)
  file(RELATIVE_PATH to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/kiln.pc.in ${name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

kiln_add_pkg_config(kiln-runtime kiln_runtime "" "Runs Kiln's compiled kernels on GPUs and the CPU")
kiln_add_pkg_config(kiln kiln "kiln-runtime = ${PROJECT_VERSION}" "A JIT compiler for tile kernels on GPUs and the CPU")

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/kiln")
write_basic_package_version_file(kilnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT kiln NAMESPACE kiln:: FILE kilnTargets.cmake DESTINATION "${package_folder}")
install(FILES cmake/kilnConfig.cmake cmake/KilnBundle.cmake "${PROJECT_BINARY_DIR}/kilnConfigVersion.cmake"
        DESTINATION "${package_folder}")
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_FILE_NAME "kiln-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()

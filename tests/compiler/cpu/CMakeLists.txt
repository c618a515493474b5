if(NOT KILN_WITH_LLVM)
  return()
endif()
kiln_add_tests(cpu kiln_cpu kiln_frontend)

# Code for older processors and for AArch64 runs under QEMU, where that and a cross compiler are installed.
find_program(KILN_QEMU_X86_64 qemu-x86_64)
find_program(KILN_QEMU_AARCH64 qemu-aarch64)
find_program(KILN_AARCH64_CXX aarch64-linux-gnu-g++)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

if(KILN_QEMU_X86_64)
  add_executable(cpu_runner emulated/runner.cpp)
  kiln_configure_target(cpu_runner)
  target_link_libraries(cpu_runner PRIVATE kiln_runtime)
  add_dependencies(cpu_tests cpu_runner)
  target_compile_definitions(cpu_tests PRIVATE KILN_QEMU_X86_64="${KILN_QEMU_X86_64}"
                                               KILN_RUNNER_X86_64="$<TARGET_FILE:cpu_runner>")
endif()

if(KILN_QEMU_AARCH64 AND KILN_AARCH64_CXX)
  set(runtime "${PROJECT_SOURCE_DIR}/runtime")
  file(GLOB sources CONFIGURE_DEPENDS "${runtime}/device/cpu/*.cpp")
  foreach(name abi/executor abi/cpu_blob target/processor types/scalar types/small_float support/float_mode
               support/os/portable support/os/posix support/os/process)
    list(APPEND sources "${runtime}/${name}.cpp")
  endforeach()
  set(objects)
  foreach(source IN LISTS sources ITEMS "${CMAKE_CURRENT_SOURCE_DIR}/emulated/runner.cpp")
    get_filename_component(name "${source}" NAME_WE)
    add_custom_command(
      OUTPUT ${name}.aarch64.o
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${KILN_AARCH64_CXX}" -std=c++20 -ffp-contract=off -DFMT_HEADER_ONLY
              "-I${PROJECT_SOURCE_DIR}" "-I${runtime}/include"
              "-idirafter$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>" -MD -MF ${name}.aarch64.d -c "${source}"
              -o ${name}.aarch64.o
      DEPENDS "${source}"
      DEPFILE ${name}.aarch64.d
      VERBATIM)
    list(APPEND objects ${name}.aarch64.o)
  endforeach()
  execute_process(COMMAND "${KILN_AARCH64_CXX}" -print-file-name=ld-linux-aarch64.so.1 OUTPUT_VARIABLE loader
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  get_filename_component(libraries "${loader}" DIRECTORY)
  add_custom_command(
    OUTPUT runner.aarch64
    COMMAND "${KILN_AARCH64_CXX}" -pthread ${objects} -o runner.aarch64
            "-Wl,--dynamic-linker=${loader},--disable-new-dtags,-rpath=${libraries}"
    DEPENDS ${objects}
    VERBATIM)
  add_custom_target(cpu_runner_aarch64 DEPENDS runner.aarch64)
  add_dependencies(cpu_tests cpu_runner_aarch64)
  target_compile_definitions(cpu_tests PRIVATE KILN_QEMU_AARCH64="${KILN_QEMU_AARCH64}"
                                               KILN_RUNNER_AARCH64="${CMAKE_CURRENT_BINARY_DIR}/runner.aarch64")
endif()

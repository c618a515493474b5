# kiln_add_bundle(<target> NAME <name> [PROGRAMS <file or lib:NAME>...] [MANIFESTS <file>...] [ARCH <arch>...]
#                 [DEFINES <NAME=VALUE,...>...] [OPTIONS <flag>...])
#
# Runs `kiln bundle` at build time and links the result into <target>, whose sources include "<name>.h" and call
# `const kiln::Bundle& <name>()`.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ "${STEM}.kbundle" hex HEX)
  string(REPEAT ".." 32 line)
  string(REGEX REPLACE "(${line})" "\\1\n" hex "${hex}")
  string(REGEX REPLACE "([0-9a-f][0-9a-f])" "0x\\1," bytes "${hex}")
  file(WRITE "${STEM}.cpp" "#include \"${NAME}.h\"\n\nconst kiln::Bundle& ${NAME}() {\n"
    "  static const unsigned char bytes[] = {\n${bytes}};\n"
    "  static const kiln::Bundle bundle =\n"
    "      kiln::Bundle::from_bytes({reinterpret_cast<const char*>(bytes), sizeof bytes}, \"${NAME}\");\n"
    "  return bundle;\n}\n")
  return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.22)

function(kiln_add_bundle target)
  cmake_parse_arguments(PARSE_ARGV 1 bundle "" NAME "PROGRAMS;MANIFESTS;ARCH;DEFINES;OPTIONS")
  if(bundle_UNPARSED_ARGUMENTS OR NOT bundle_NAME MATCHES "^[A-Za-z_][A-Za-z0-9_]*$"
     OR NOT (bundle_PROGRAMS OR bundle_MANIFESTS))
    message(FATAL_ERROR "kiln_add_bundle needs a target, a NAME that is an identifier, and PROGRAMS or MANIFESTS")
  endif()
  list(TRANSFORM bundle_MANIFESTS PREPEND --manifest=)
  list(TRANSFORM bundle_ARCH PREPEND --arch=)
  list(TRANSFORM bundle_DEFINES PREPEND -D)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_bundles")
  set(stem "${folder}/${bundle_NAME}")
  file(CONFIGURE OUTPUT "${stem}.h" @ONLY
       CONTENT "#pragma once\n\n#include <kiln/runtime.h>\n\nconst kiln::Bundle& ${bundle_NAME}();\n")
  add_custom_command(
    OUTPUT "${stem}.kbundle"
    COMMAND kiln::command bundle ${bundle_PROGRAMS} ${bundle_MANIFESTS} ${bundle_ARCH} ${bundle_DEFINES}
            ${bundle_OPTIONS} -o "${stem}.kbundle" --depfile "${stem}.d"
    DEPENDS kiln::command
    DEPFILE "${stem}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  add_custom_command(
    OUTPUT "${stem}.cpp"
    COMMAND "${CMAKE_COMMAND}" "-DSTEM=${stem}" "-DNAME=${bundle_NAME}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS "${stem}.kbundle"
    VERBATIM)
  target_sources(${target} PRIVATE "${stem}.cpp")
  target_include_directories(${target} PRIVATE "${folder}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES kiln::runtime)
endfunction()

cmake_policy(POP)

# kiln_embed(target function file...) defines `std::span<const kiln::EmbeddedFile> kiln::function()` over the files.

if(CMAKE_SCRIPT_MODE_FILE)
  set(arrays "")
  set(entries "")
  set(count 0)
  foreach(path IN LISTS FILES)
    file(READ "${path}" hex HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
    get_filename_component(name "${path}" NAME)
    string(APPEND arrays "  static constexpr char text${count}[] = {${characters} 0};\n")
    string(APPEND entries "{\"${name}\", {text${count}, sizeof text${count} - 1}}, ")
    math(EXPR count "${count} + 1")
  endforeach()
  file(WRITE "${OUTPUT}" "#include \"runtime/support/embedded_file.h\"\n\nnamespace kiln {\n"
    "std::span<const EmbeddedFile> ${FUNCTION}() {\n${arrays}"
    "  static constexpr EmbeddedFile files[] = {${entries}};\n  return files;\n}\n}\n")
  return()
endif()

function(kiln_embed target function)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DFILES=${ARGN}" "-DFUNCTION=${function}" "-DOUTPUT=${output}"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${ARGN} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    VERBATIM)
  target_sources(${target} PRIVATE "${output}")
endfunction()

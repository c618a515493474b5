# A libFuzzer program for each source here. Without KILN_FUZZ they are only compiled, so that they do not rot.

foreach(name files programs targets)
  if(KILN_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.cpp)
  endif()
  kiln_configure_target(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE kiln_runtime)
endforeach()

if(KILN_FUZZ)
  target_sources(fuzz_files PRIVATE ../jit/readers.cpp ../../tools/tensors/array.cpp ../../tools/tensors/npy.cpp)
  target_link_libraries(fuzz_programs PRIVATE kiln_frontend)
endif()

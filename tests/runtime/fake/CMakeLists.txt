# Stand-ins for the CUDA driver and the HIP runtime, under their real file names. Another program sees them with this
# folder's build output on the loader's path, and takes its machine from KILN_FAKE_GPUS.
# The fake compiler has no real name, so that only a test that copies it finds it.

foreach(part machine cuda hip compiler)
  add_library(kiln_fake_${part} SHARED ${part}.cpp)
  kiln_configure_target(kiln_fake_${part})
  set_target_properties(kiln_fake_${part} PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON CXX_VISIBILITY_PRESET default)
  if(WIN32)
    set_target_properties(kiln_fake_${part} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/..")
  endif()
  if(MINGW)
    target_link_options(kiln_fake_${part} PRIVATE LINKER:--exclude-libs,ALL)  # Each has its own copy of the runtime.
  endif()
endforeach()
target_link_libraries(kiln_fake_cuda PRIVATE kiln_fake_machine)
target_link_libraries(kiln_fake_hip PRIVATE kiln_fake_machine)

if(WIN32)
  set_target_properties(kiln_fake_cuda PROPERTIES PREFIX "" OUTPUT_NAME nvcuda)
  set_target_properties(kiln_fake_hip PROPERTIES PREFIX "" OUTPUT_NAME amdhip64_7)
else()
  set_target_properties(kiln_fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  set_target_properties(kiln_fake_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7)
endif()

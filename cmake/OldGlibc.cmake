# glibc has `gettid` only from 2.30, and the wheel is for 2.28.

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(gettid unistd.h KILN_HAS_GETTID)
  if(NOT KILN_HAS_GETTID)
    set_property(SOURCE runtime/support/os/process.cpp DIRECTORY runtime APPEND
                 PROPERTY COMPILE_OPTIONS -includesys/syscall.h "-Dgettid()=syscall(SYS_gettid)")
  endif()
endif()

if(KILN_WITH_LLVM)
  kiln_add_tests(cpu kiln_cpu kiln_frontend)
endif()

kiln_add_tests(layout kiln_gpu)

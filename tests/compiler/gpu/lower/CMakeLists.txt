kiln_add_tests(gpu kiln_test_support)

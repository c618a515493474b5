kiln_add_tests(frontend kiln_frontend)
set_source_files_properties(files_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            "KILN_LANGUAGE_MANUAL=\"${PROJECT_SOURCE_DIR}/docs/language.md\"")

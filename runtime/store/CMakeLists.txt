include("${PROJECT_SOURCE_DIR}/3rdparty/XxHash.cmake")

kiln_add_sources(kiln_runtime .)
target_include_directories(kiln_runtime SYSTEM PRIVATE "${KILN_XXHASH_INCLUDE_DIR}")

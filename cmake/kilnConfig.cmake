include("${CMAKE_CURRENT_LIST_DIR}/kilnTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/KilnBundle.cmake")

if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3 QUIET)
endif()
if(NOT TARGET CLI11::CLI11)
  find_package(CLI11 2 QUIET)
endif()
find_package(ICU QUIET COMPONENTS i18n uc data)  # A tokenizer's patterns use Unicode's classes, which <regex> lacks.
if(NOT (TARGET nlohmann_json::nlohmann_json AND TARGET CLI11::CLI11 AND ICU_FOUND))
  message(STATUS "The example `generate` is left out. It needs nlohmann-json3-dev, libcli11-dev and libicu-dev")
  return()
endif()

add_executable(generate gguf.cpp hugging_face.cpp llama.cpp main.cpp options.cpp tokenizer.cpp weights.cpp)
target_link_libraries(generate PRIVATE kiln::kiln nlohmann_json::nlohmann_json CLI11::CLI11 ICU::i18n ICU::uc ICU::data)

#pragma once

#include <gmock/gmock.h>
#include <kiln/error.h>

#include <string>

#include "compiler/ir/print.h"
#include "frontend/program.h"

namespace kiln::test {

/// A kernel whose `parallel` holds `statements`, from line 3.
inline std::string in_kernel(const std::string& statements) {
  return "kernel k(x: f32[M, N], ids: i32[M], half: f16[8, 8], z: f32[M]?, out y: f32[M, N], inout n: i32[M], s: u32) "
         "{\n"
         "parallel m in tiles(M, 4), j in 0..N {\n" +
         statements + "\n}\n}";
}

template <typename Work>
std::string error_from(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

/// Empty if every kernel is right.
inline std::string errors_in(const std::string& text) {
  return error_from([&] {
    const Program program = Program::parse(text, "a.kiln");
    for (const std::string& name : program.kernel_names()) program.check(name, {}, /*for_any_size=*/true);
    program.check_names();
  });
}

/// The first candidate of the first kernel, with every tensor present.
inline ir::Kernel instantiate(const Program& program) {
  const std::string name = program.kernel_names().at(0);
  return program.instantiate(name, {}, program.candidates(name, {}).at(0));
}

inline std::string ir_of(const std::string& text) { return ir::to_string(instantiate(Program::parse(text))); }

inline int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

inline std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace kiln::test

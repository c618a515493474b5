// A fake NVRTC, hiprtc and code object manager in one, for the releases that tests cannot install. It plays what
// KILN_FAKE_COMPILER says: NVRTC's version and ROCm's Clang, as in `12.0` or `17`. Its "code" is its options and
// source.

#include <algorithm>
#include <cstdlib>
#include <string>

namespace {

struct Program {
  std::string text;
  std::string log;
};

double release() {
  const char* text = std::getenv("KILN_FAKE_COMPILER");
  return text != nullptr ? std::strtod(text, nullptr) : 0;
}

int compile(Program& program, int count, const char* const* options) {
  constexpr int failed = 6;
  constexpr int clang_of_rocm_6_2 = 18;
  for (int i = 0; i < count; ++i) program.text += std::string("\n") + options[i];
  const auto has = [&](const char* words) { return program.text.find(words) != std::string::npos; };
  if (has("--hiprtc-no-builtin-header") && release() <= clang_of_rocm_6_2) {
    program.log = "error: unsupported option '--hiprtc-no-builtin-header'";
  } else if (release() == 0) {
    program.log = "error: this installation is broken";
  } else if (has("__clang_major__")) {
    program.log = "error: static assertion failed: version=" + std::to_string(static_cast<int>(release()));
  }
  return program.log.empty() ? 0 : failed;
}

template <typename T, typename Value>
int give(T* result, Value value) {
  *result = static_cast<T>(value);
  return 0;
}

int copy(const std::string& text, char* to) {
  std::ranges::copy(text, to);
  return 0;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of names
#define KILN_FAKE_RTC(rtc, Code)                                                                                \
  int rtc##Version(int* major, int* minor) {                                                                    \
    return give(major, release()) + give(minor, (release() - *major) * 10 + 0.5);                               \
  }                                                                                                             \
  const char* rtc##GetErrorString(int /*status*/) { return "fake error"; }                                      \
  int rtc##CreateProgram(Program** program, const char* source, const char* /*name*/, int /*count*/,            \
                         const char* const* /*headers*/, const char* const* /*names*/) {                        \
    return give(program, new Program{source, ""});                                                              \
  }                                                                                                             \
  int rtc##DestroyProgram(Program** program) {                                                                  \
    delete *program;                                                                                            \
    return 0;                                                                                                   \
  }                                                                                                             \
  int rtc##CompileProgram(Program* program, int count, const char* const* options) {                            \
    return compile(*program, count, options);                                                                   \
  }                                                                                                             \
  int rtc##GetProgramLogSize(Program* program, std::size_t* bytes) { return give(bytes, program->log.size()); } \
  int rtc##GetProgramLog(Program* program, char* text) { return copy(program->log, text); }                     \
  int rtc##Get##Code##Size(Program* program, std::size_t* bytes) { return give(bytes, program->text.size()); }  \
  int rtc##Get##Code(Program* program, char* code) { return copy(program->text, code); }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

KILN_FAKE_RTC(nvrtc, CUBIN)
KILN_FAKE_RTC(hiprtc, Code)

int nvrtcGetPTXSize(Program* program, std::size_t* bytes) { return nvrtcGetCUBINSize(program, bytes); }
int nvrtcGetPTX(Program* program, char* text) { return nvrtcGetCUBIN(program, text); }
int nvrtcGetNumSupportedArchs(int* count) { return give(count, 1); }
int nvrtcGetSupportedArchs(int* versions) { return give(versions, 89); }

void amd_comgr_get_version(std::size_t* major, std::size_t* minor) { *major = *minor = 2; }
int amd_comgr_get_isa_count(std::size_t* count) { return give(count, 1); }
int amd_comgr_get_isa_name(std::size_t /*index*/, const char** name) { return give(name, "amdgcn-amd-amdhsa--gfx942"); }
}

#include "runtime/support/os/os.h"
#include "tools/command.h"

int main(int argc, char** argv) {
  return kiln::tools::run_command(kiln::os::arguments(argc, argv), {kiln::os::executable_path()});
}

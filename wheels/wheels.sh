# shellcheck shell=bash disable=SC2154
# `./dev wheel`: builds the wheels into dist/, then tests each in a clean environment outside the checkout. It is read by
# ./dev, whose functions it uses.

cpu_bundle=$PWD/build-wheel-windows/kiln-cpu.kbundle

# Sets `python` to conda-forge's Python of that version, which has the tools that build and check a wheel.
use_wheel_python() {
  conda_install "python-$1" bin/python "python=$1" pip
  python=$store/python-$1/bin/python
  [[ -x $store/python-$1/bin/auditwheel ]] ||
    "$python" -m pip install -q 'scikit-build-core>=1,<2' 'nanobind>=2.4,<4' auditwheel patchelf
}

# build_wheel PRESET FOLDER [SETTINGS] leaves one wheel in FOLDER/wheel. Each Python compiles only the module again.
build_wheel() {
  rm -rf "$2"/{wheel,CMakeCache.txt,.skbuild-info.json}
  CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$python" -m pip wheel . --verbose --no-deps --no-build-isolation --wheel-dir "$2/wheel" \
    -C "build-dir=$2" -C "cmake.args=--preset=$1" "${@:3}"
}

# tag_of VERSION. From 3.12 a wheel uses the stable ABI, and serves every later Python.
tag_of() { if [[ $1 == 3.1[01] ]]; then echo "cp${1/./}-cp${1/./}"; else echo cp312-abi3; fi; }

build_linux_wheel() {
  conda_install manylinux lib/libhiredis.so gxx_linux-64=14 sysroot_linux-64=2.28 llvmdev=22 zlib zstd-static libhiredis=1.3
  KILN_MANYLINUX=$store/manylinux build_wheel manylinux build-wheel-linux
  rm -f dist/kiln_jit-*-"$(tag_of "$1")"-manylinux*.whl
  # It refuses a wheel that needs a newer system, and copies hiredis in.
  PATH=$store/python-$1/bin:$PATH AUDITWHEEL_LD_LIBRARY_PATH=$store/manylinux/lib \
    auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist build-wheel-linux/wheel/*.whl
  linux_wheel=$(echo "$PWD"/dist/kiln_jit-*-"$(tag_of "$1")"-manylinux*.whl)
}

# Sets `trial` to a new folder that has the tests and nothing else of the checkout's.
start_trial() {
  trial=$(mktemp -d "$scratch/XXXX")
  cp tests/wheels/*.py "$trial"
}

# in_trial COMMAND. Nothing in the environment leads to a compiler, a cache or the checkout.
in_trial() {
  (cd "$trial" && env -u PYTHONPATH -u LD_LIBRARY_PATH -u KILN_NVRTC -u CUDA_HOME -u CUDA_PATH KILN_CACHE_DIR=cache "$@")
}

test_linux_wheel() {
  start_trial
  "$python" -m venv "$trial/env"
  in_trial env/bin/pip install -q --no-compile "${linux_wheel}[cu12]" numpy pytest
  # Python and all that it loads run on glibc 2.28 itself. NumPy needs a libstdc++ that does too.
  local glibc=$store/manylinux/x86_64-conda-linux-gnu/sysroot/lib64
  in_trial "$glibc/ld-2.28.so" --library-path "$glibc:$store/manylinux/lib" env/bin/python -m pytest -q test_wheel.py
}

# The wheel for Linux compiles the CPU images that the wheels for Windows carry.
build_cpu_bundle() {
  "$python" -m pip install -q --no-compile --target "$scratch/linux" "$linux_wheel"
  mkdir -p "$(dirname "$cpu_bundle")"
  PYTHONPATH=$scratch/linux "$python" -m kiln bundle --manifest wheels/cpu_variants.txt -arch cpu:x86-64-v3-windows \
    -j "$jobs" --cache-dir "$store/cpu-images" -o "$cpu_bundle"
}

build_windows_wheel() {
  local home=$store/python-$1-windows
  CONDA_SUBDIR=win-64 conda_install "python-$1-windows" python.exe "python=$1"
  rm -f "$home/DLLs/_wmi.pyd"  # It calls a function that Wine 8 lacks, and Python does without it.
  rm -rf "${home:?}/lib"  # A conda for Linux puts pip there, and it would hide Lib.
  _PYTHON_HOST_PLATFORM=win-amd64 build_wheel mingw build-wheel-windows -C cmake.python-hints=false \
    -C "cmake.define.KILN_CPU_BUNDLE=$cpu_bundle" -C "cmake.define.Python_EXECUTABLE=$python" \
    -C "cmake.define.Python_INCLUDE_DIR=$home/include" -C "cmake.define.Python_LIBRARY=$home/libs/python${1/./}.lib" \
    -C "cmake.define.Python_SABI_LIBRARY=$home/libs/python3.lib"
  windows_wheel=$PWD/dist/$(basename build-wheel-windows/wheel/*.whl)
  cp build-wheel-windows/wheel/*.whl dist/
}

# Under Wine, pip takes many minutes over large packages.
install_for_windows() {
  "$python" -m pip install -q --no-compile --platform win_amd64 --only-binary :all: --upgrade --target "$@"
}

# in_wine PYTHON_HOME COMMAND. Python brings Microsoft's own C library, which PyTorch needs. Wine cannot tell OpenMP of
# the processors, and gives Python no valid handle for output to a file.
in_wine() {
  in_trial "WINEDLLOVERRIDES=$WINEDLLOVERRIDES;ucrtbase=n,b" "WINEPATH=Z:$1/Library/bin" KMP_AFFINITY=disabled \
    wine "${@:2}" </dev/null 2>&1 | cat
}

test_windows_wheel() {
  start_trial
  start_wine "$trial/wine.log"
  local home=$store/python-$1-windows tests=(test_wheel.py)
  in_wine "$home" "$home/python.exe" -m venv --without-pip env
  local packages=$trial/env/Lib/site-packages
  install_for_windows "$packages" "${windows_wheel}[cu12]" numpy pytest colorama
  if [[ $1 == "${pythons[-1]}" ]]; then
    # pip would take PyTorch's requirements for Linux, so those for Windows are named here.
    install_for_windows "$packages" transformers sympy networkx jinja2 setuptools
    install_for_windows "$packages" --no-deps 'torch==2.11.*'
    x86_64-w64-mingw32-gcc-posix -shared tests/wheels/bcryptprimitives.c -o "$home/bcryptprimitives.dll"
    tests+=(test_operators.py test_mamba.py)
  fi
  in_wine "$home" env/Scripts/python.exe -m pytest -q "${tests[@]}"
}

wheel() {
  local systems=${1:-all} pythons=("${@:2}") version
  ((${#pythons[@]})) || pythons=(3.10 3.11 3.12)
  [[ $systems =~ ^(all|linux|windows)$ ]] || die "there are wheels for linux and windows, or all; not for $systems"
  for version in "${pythons[@]}"; do
    [[ $version == 3.1[012] ]] || die "there are wheels for Python 3.10, 3.11 and 3.12 (and later); not $version"
  done
  [[ $(uname -m) == x86_64 ]] || die "these wheels are for x86-64; for this machine, use 'pip wheel .'"
  find_conda || die "the wheels are built with conda-forge's tools: install micromamba, mamba or conda. For this" \
                    "machine alone, 'pip wheel .' needs none"
  install_build_tools
  share_ccache
  export CCACHE_SLOPPINESS=pch_defines,time_macros PIP_ROOT_USER_ACTION=ignore
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT

  for version in "${pythons[@]}"; do
    use_wheel_python "$version"
    build_linux_wheel "$version"
    [[ $systems != windows ]] || break
    test_linux_wheel
  done
  if [[ $systems != linux ]]; then
    install_packages "$mingw" libz-mingw-w64-dev wine wine64
    build_cpu_bundle
    for version in "${pythons[@]}"; do
      use_wheel_python "$version"
      build_windows_wheel "$version"
      test_windows_wheel "$version"
    done
  fi
  ls -sh dist
}

# Builds and tests the wheels, and for a version's tag attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The manylinux wheels, and those for Windows with MinGW-w64, tested under Wine.
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: ./dev wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error
      - uses: actions/upload-artifact@v4
        with:
          name: cpu-bundle
          path: build-wheel-windows/kiln-cpu.kbundle
          if-no-files-found: error

  # On real Windows: the wheel from MinGW-w64, and one built here with MSVC, which is kept beside the release's.
  windows:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        compiler: [mingw, msvc]
        python: ["3.10", "3.11", "3.12"]
    runs-on: windows-2022
    steps:
      # The carried images serve only the very text that they were made from.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.compiler == 'msvc' && 'cpu-bundle' || 'wheels' }}
          path: dist
      - if: matrix.compiler == 'msvc'
        run: >-
          python -m pip wheel . --verbose --no-deps --wheel-dir dist
          --config-settings=cmake.define.KILN_CPU_BUNDLE=dist/kiln-cpu.kbundle
      - name: Test in a clean environment
        shell: bash
        run: |
          cp -r tests/wheels "$RUNNER_TEMP/trial"
          cd "$RUNNER_TEMP/trial"
          python -m venv env
          env/Scripts/python -m pip install --no-index --find-links "$GITHUB_WORKSPACE/dist" kiln-jit
          env/Scripts/python -m pip install 'kiln-jit[cu12,torch]' numpy pytest transformers
          env/Scripts/python -m pytest test_wheel.py test_operators.py test_mamba.py
      - if: matrix.compiler == 'msvc'
        uses: actions/upload-artifact@v4
        with:
          name: msvc-${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [wheels, windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}

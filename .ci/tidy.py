"""Runs clang-tidy on every source file of the build, but for those that passed before with the same inputs."""

import argparse
import functools
import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
GCC_ONLY_FLAGS = {"-fno-reorder-blocks-and-partition"}


@dataclass
class Unit:
    source: Path
    directory: Path
    command: list[str]


def read_units() -> list[Unit]:
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.suffix in (".c", ".cpp") and source.is_relative_to(ROOT) and not source.is_relative_to(BUILD):
            units[source] = Unit(source, Path(entry["directory"]), shlex.split(entry["command"]))
    return sorted(units.values(), key=lambda unit: unit.source)


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_of(unit: Unit) -> list[Path]:
    """The source, every header that it reads, and the configuration files above it."""
    output = unit.command.index("-o")
    command = [*unit.command[:output], *unit.command[output + 2 :], "-M"]
    rule = subprocess.run(command, cwd=unit.directory, stdout=subprocess.PIPE, text=True, check=True).stdout
    included = [unit.directory / name for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    configurations = [folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(ROOT)]
    return included + [path for path in configurations if path.exists()]


def key_of(unit: Unit, version: str) -> str:
    key = hashlib.sha256((version + shlex.join(unit.command).replace(str(ROOT), "")).encode())
    for path in inputs_of(unit):
        key.update(digest(path))
    return key.hexdigest()


def check(unit: Unit, tool: str, version: str, cache: Path) -> bool:
    stamp = cache / key_of(unit, version)
    if stamp.exists():
        return True
    flags = [word for word in unit.command[1:] if word not in GCC_ONLY_FLAGS and word != str(unit.source)]
    command = [tool, "--quiet", str(unit.source), "--", *flags, "-Wno-error"]
    result = subprocess.run(command, cwd=unit.directory, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders; all by default")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([options.clang_tidy, "--version"], text=True).split("Host CPU")[0]
    units = [unit for unit in read_units() if any(unit.source.is_relative_to(p.resolve()) for p in options.paths)]
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda unit: check(unit, options.clang_tidy, version, options.cache), units))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

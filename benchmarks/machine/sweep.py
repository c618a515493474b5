"""Times many configs of each case in cases.txt on this machine's GPU, for `fit`. It prints a file for timings/."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

TIMED = re.compile(r"([\d.]+) us, estimated +[\d.]+: (.*)")


def describe_card(kiln: str) -> str:
    report = json.loads(subprocess.run([kiln, "doctor", "--json"], capture_output=True, check=False).stdout)
    if report["target"] is None or report["target"]["kind"] == "cpu":
        sys.exit("the sweep needs a GPU; see `kiln doctor`")
    card = report[report["target"]["kind"]]["devices"][0]
    rates = [card["processors"], card["clock_mhz"], card["memory_gb_per_second"]]
    return "\t".join(map(str, ["card", card["name"], report["target"]["arch"], *rates]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", help="the path of the command")
    parser.add_argument("--trials", type=int, default=32, help="the most configs to time for each case")
    options = parser.parse_args()

    print(describe_card(options.kiln))
    lines = Path(__file__).with_name("cases.txt").read_text(encoding="utf-8").splitlines()
    for case in (line for line in lines if line and not line.startswith("#")):
        # The tuner checks each config's results before it times it, and logs the time.
        command = [options.kiln, "tune", *f"lib:{case}".split(), "--no-cache", f"--trials={options.trials}"]
        tuned = subprocess.run(
            command, env={**os.environ, "KILN_LOG": "info"}, capture_output=True, text=True, check=False
        )
        if tuned.returncode != 0:
            print(f"left out {case}: {tuned.stderr[-500:]}", file=sys.stderr)
            continue
        print(f"case\t{case}")
        for microseconds, config in TIMED.findall(tuned.stderr):
            print(f"{microseconds}\t{config}", flush=True)


if __name__ == "__main__":
    main()

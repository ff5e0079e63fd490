"""Check promises 1 to 4 in simulated worlds: `python -m benchmarks.worlds --worlds 50000`."""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.run import Verdict, judge, story

SEEDS_PER_TASK = 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=50_000, help="how many worlds to run")
    parser.add_argument("--first", type=int, default=0, help="the first world's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes to use")
    parser.add_argument("--seed", type=int, help="print this one world's transcript instead")
    options = parser.parse_args()
    if options.seed is not None:
        print(story(options.seed))
        return int(any(judge([options.seed]).broken.values()))
    if options.worlds < 1:
        parser.error("--worlds must be at least 1")

    started = time.monotonic()
    seeds = range(options.first, options.first + options.worlds)
    tasks = [seeds[start : start + SEEDS_PER_TASK] for start in range(0, len(seeds), SEEDS_PER_TASK)]
    verdict = Verdict()
    with ProcessPoolExecutor(options.jobs) as pool:
        for part in pool.map(judge, tasks):
            verdict.add(part)

    failed = sorted({seed for broken in verdict.broken.values() for seed in broken})
    if failed:
        print(story(failed[0]), end="\n\n")
    for name, count in sorted(verdict.tally.items()):
        print(f"{count:>10,}  {name}")
    for promise, broken in verdict.broken.items():
        print(f"{len(broken):>10,}  worlds broke {promise}", *broken[:12])
    print(f"{len(seeds):,} worlds in {time.monotonic() - started:.0f} s: {len(failed):,} broke a promise")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

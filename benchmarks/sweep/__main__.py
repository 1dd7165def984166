"""Race jaxreg on jobs drawn at random: `python -m benchmarks.sweep --seed 1`."""

import argparse
import statistics
import warnings

import jaxreg
from benchmarks import harness
from benchmarks.sweep.jobs import draw
from benchmarks.sweep.races import Contest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=60)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", jaxreg.ConvergenceWarning)
    ratios = []
    print(harness.HEADER)
    for job in draw(options.jobs, options.seed):
        contest = Contest(job)
        result = harness.run(contest.race(), seconds=0.5)
        ratios.append(result.ratio)
        print(harness.row(str(job), result, 1), flush=True)
    print(
        f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}×, least {min(ratios):.2f}×, "
        f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} under 1×."
    )


if __name__ == "__main__":
    main()

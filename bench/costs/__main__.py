"""Time random steps, and fit the weights of the CPU's cost model to them. See docs/benchmarks.md."""

import argparse
import json
from pathlib import Path
from time import monotonic

from bench.costs import fit, model
from bench.costs.steps import Timing, timed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.costs", description=__doc__)
    parser.add_argument("timings", type=Path, help="a .jsonl file, to which new timings are added")
    parser.add_argument("--seconds", type=float, default=300, help="time spent on new timings (default: 300)")
    parser.add_argument("--write", action="store_true", help="put the new weights in weights.h")
    options = parser.parse_args()

    deadline = monotonic() + options.seconds
    with options.timings.open("a+", encoding="utf-8") as file:
        file.seek(0)
        timings = [Timing(*json.loads(line)) for line in file]
        while monotonic() < deadline:
            timings.append(timed(len(timings)))
            print(json.dumps(timings[-1]), file=file, flush=True)
    samples = [fit.sample_of(timing) for timing in timings]
    if len(samples) < 4:
        parser.exit(1, "bench.costs: there are too few timings to fit\n")

    old = model.read_weights()
    held_out = samples[::4]
    trial = fit.fitted([sample for n, sample in enumerate(samples) if n % 4], old)
    new = fit.fitted(samples, old)
    for name, before, after in zip(model.NAMES, old, new, strict=True):
        print(f"{name:20}{before:10.3g}{after:10.3g}")
    print(f"On {len(held_out)} steps that were held out, the chosen blocking's time over the best one's:")
    for name, weights in (("old", old), ("new", trial)):
        print("{} weights: mean {:.3f}, 95th percentile {:.2f}".format(name, *fit.regret(held_out, weights)))
    if options.write:
        model.write_weights(new)


if __name__ == "__main__":
    main()

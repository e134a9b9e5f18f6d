"""Runs the default command on each of a folder's tasks, with only the files as flags. See docs/results.md.

python tools/benchmark_suite.py --data_dir=suite --output_dir=out/suite --other_checkout=../bert-tf-0.1

Each subfolder has a `train` and a `test` file. One with .conll files is tagged, and the others are classified.
"""

import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags

ROOT = Path(__file__).resolve().parent.parent


class Result(NamedTuple):
    score: float | None  # None if the run was stopped.
    baselines: dict[str, float]
    seconds: float
    cpu_seconds: float
    megabytes: float


def define_flags(define: Define) -> None:
    define.string("data_dir", None, "The folder of the tasks.", required=True)
    define.string(
        "output_dir", None, "Where the runs and their logs go. Finished ones are not repeated.", required=True
    )
    define.strings("only", None, "The tasks to run. The default is all.")
    define.integer(
        "seeds", 3, "Runs of a task whose first run takes under --quick_seconds. Their mean counts."
    )
    define.real("quick_seconds", 120, "See --seeds.")
    define.string("flags", "", "Further flags for every run, such as '--fine_tune=never'.")
    define.strings("with_columns", "table", "The tasks that get --feature_columns=all.")
    define.string("other_checkout", None, "Another version of bert-tf, to run once on each task too.")
    define.integer(
        "other_seconds", 3600, "It is stopped after so many CPU seconds, which are then a lower bound."
    )


def main(flags: Flags) -> None:
    print(
        "| Task | Score | Each seed | Baselines | Seconds | CPU seconds | Peak MB | Other: score, CPU seconds |"
    )
    print("| --- " * 8 + "|")
    for task in sorted(Path(flags.data_dir).iterdir()):
        if flags.only and task.name not in flags.only:
            continue
        output, further = Path(flags.output_dir, task.name), shlex.split(flags["flags"].value)
        further += ["--feature_columns=all"] if task.name in flags.with_columns else []
        results = [run(ROOT, task, output / "seed-0", further)]
        for seed in range(1, flags.seeds if results[0].seconds < flags.quick_seconds else 1):
            results.append(run(ROOT, task, output / f"seed-{seed}", [*further, f"--random_seed={seed}"]))
        other = None
        if flags.other_checkout:
            other = run(Path(flags.other_checkout), task, output / "other", [], flags.other_seconds)
        print(_row(task.name, results, other), flush=True)


def run(checkout: Path, task: Path, output: Path, flags: list[str], most_seconds: int = 10**6) -> Result:
    record = output.with_suffix(".json")
    if record.exists():
        return Result(*json.loads(record.read_text()))
    [train], [test] = task.resolve().glob("train.*"), task.resolve().glob("test.*")
    command = [sys.executable, "-m", "bert_tf", "run_ner" if train.suffix == ".conll" else "run_classifier"]
    command += [f"--train_file={train}", f"--eval_file={test}", "--do_train", "--do_eval", *flags]
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".log").open("w") as log:
        start = time.perf_counter()
        # Python imports from the working directory first, so this runs the code of `checkout`.
        process = subprocess.Popen(
            [*command, f"--output_dir={output.resolve()}"], cwd=checkout, stdout=log, stderr=log
        )
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (most_seconds, most_seconds))
        _, status, usage = os.wait4(process.pid, 0)
    cost = time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
    if status and cost[1] < 0.95 * most_seconds:
        sys.exit(f"The run failed. See {output.with_suffix('.log')}.")
    result = Result(None, {}, *cost)
    if not status:
        metric, score = next(iter(json.loads((output / "metrics.json").read_text()).items()))
        baselines = json.loads((output / "baselines.json").read_text())
        result = Result(score, {name: scores[metric] for name, scores in baselines.items()}, *cost)
    record.write_text(json.dumps(result))
    return result


def _row(name: str, results: list[Result], other: Result | None) -> str:
    scores = [100 * (result.score or 0) for result in results]
    cells = [name, f"{statistics.mean(scores):.1f}", ", ".join(f"{score:.1f}" for score in scores)]
    cells.append(", ".join(f"{key} {100 * score:.1f}" for key, score in results[0].baselines.items()))
    cells.append(f"{statistics.mean(result.seconds for result in results):.0f}")
    cells.append(f"{statistics.mean(result.cpu_seconds for result in results):.0f}")
    cells.append(f"{max(result.megabytes for result in results):,.0f}")
    if other is None:
        cells.append("")
    elif other.score is None:
        cells.append(f"unfinished, over {other.cpu_seconds:.0f}")
    else:
        cells.append(f"{100 * other.score:.1f}, {other.cpu_seconds:.0f}")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))

"""Runs the paper's ablations: pretrains each variant once, and fine-tunes it with several seeds.

  python tools/run_ablation.py --input_file='corpus/*' --vocab_file=vocab.txt --data_dir=data --output_dir=out/ablation

Each study gets a table and a plot. The same command resumes.
"""

import hashlib
import io
import itertools
import os
import statistics
import sys
from typing import Any

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError

Scores = dict[str, dict[str, list[float]]]  # By variant, then task, then seed.


def define_flags(define: Define) -> None:
    define.string("config", "configs/ablations.json", "The studies, and the scale to run them at.")
    define.strings("studies", None, "Which of its studies to run. The default is all.")
    define.string("input_file", None, "The text to pretrain on.", required=True)
    define.string("vocab_file", None, "The vocabulary.", required=True)
    define.string("data_dir", None, "What {data} stands for in the config.", required=True)
    define.integer("seeds", 3, "Fine-tuning runs of each variant on each task.", minimum=2)
    define.string("output_dir", None, "Where the runs and the results go.", required=True)


def main(flags: Flags) -> None:
    from bert_tf import files, textfiles

    config = textfiles.read_json(flags.config)
    names = flags.studies or list(config["studies"])
    for name in set(names) - set(config["studies"]):
        raise UserError(f"--studies has {name}, which is not one of {', '.join(config['studies'])}.")
    for name in names:
        for task in config["studies"][name]["tasks"]:
            paths = [flag.partition("=")[2] for flag in config["tasks"][task]["command"] if "{data}" in flag]
            files.expand(path.replace("{data}", flags.data_dir) for path in paths)
    for name in names:
        scores = _run_study(flags, config, config["studies"][name])
        stem = os.path.join(flags.output_dir, name)
        files.write_json(f"{stem}.json", scores)
        files.write(f"{stem}.md", table := _table(scores))
        files.write(f"{stem}.png", _plot(scores))
        print(f"\n{name}\n\n{table}")


def _run_study(flags: Flags, config: dict[str, Any], study: dict[str, Any]) -> Scores:
    from bert_tf import textfiles

    scores: Scores = {}
    for name, variant in study["variants"].items():
        pretrain, fine_tune = (
            [flag for level in (config, study, variant) for flag in level.get(phase, ())]
            for phase in ("pretrain", "fine_tune")
        )
        corpus = [f"--input_file={flags.input_file}", f"--vocab_file={flags.vocab_file}"]
        model = _run(flags.output_dir, ["run_pretraining", *corpus, *pretrain])
        scores[name] = {task: [] for task in study["tasks"]}
        for task, seed in itertools.product(study["tasks"], range(1, flags.seeds + 1)):
            command = [flag.replace("{data}", flags.data_dir) for flag in config["tasks"][task]["command"]]
            folder = _run(
                flags.output_dir,
                [*command, *fine_tune, f"--init_checkpoint={model}", f"--random_seed={seed}"],
            )
            metrics = textfiles.read_json(os.path.join(folder, "metrics.json"))
            scores[name][task].append(metrics[config["tasks"][task]["metric"]])
    return scores


def _run(output_dir: str, command: list[str]) -> str:
    """Runs a command unless it has finished. Its folder is named by its flags, so studies share their common runs."""
    from bert_tf import files

    folder = os.path.join(output_dir, "runs", hashlib.sha256("\n".join(command).encode()).hexdigest()[:12])
    if not files.gfile.exists(os.path.join(folder, "metrics.json")):
        files.write_json(os.path.join(folder, "command.json"), command)
        if status := cli.run([*command, "--do_train", "--do_eval", f"--output_dir={folder}"]):
            sys.exit(status)
    return folder


def _table(scores: Scores) -> str:
    """The mean over the seeds, and their standard deviation."""
    tasks = list(next(iter(scores.values())))
    rows = [["Variant", *tasks], ["---"] * (len(tasks) + 1)]
    for name, by_task in scores.items():
        rows.append(
            [name, *(f"{statistics.mean(s):.3f} ± {statistics.stdev(s):.3f}" for s in by_task.values())]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _plot(scores: Scores) -> bytes:
    """A dot for each seed, and a bar at their mean."""
    from matplotlib.figure import Figure

    tasks = list(next(iter(scores.values())))
    figure = Figure(figsize=(2 + 3.5 * len(tasks), 1.2 + 0.4 * len(scores)), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0], tasks, strict=True):
        for row, by_task in enumerate(scores.values()):
            axes.plot(by_task[task], [row] * len(by_task[task]), "o", color="C0", alpha=0.5)
            axes.plot(statistics.mean(by_task[task]), row, "|", color="black", markersize=16)
        axes.set_yticks(range(len(scores)), list(scores))
        axes.set(title=task, ylim=(len(scores) - 0.5, -0.5))
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))

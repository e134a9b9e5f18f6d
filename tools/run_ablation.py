"""Runs the paper's ablations: pretrains each variant once, and fine-tunes it with several seeds.

  python tools/run_ablation.py --input_file='corpus/*' --vocab_file=vocab.txt --data_dir=data --output_dir=out/ablation

Each study gets a table and a plot. The same command resumes. See docs/ablations.md.
"""

import hashlib
import itertools
import json
import os
import shlex
import statistics
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError

Scores = dict[str, dict[str, list[float]]]  # By variant, then task and metric, then seed.
_SETTINGS = ("model", "pretrain", "checkpoint", "fine_tune")
_ACTIONS = ("--do_train", "--do_eval")


class FineTuning(NamedTuple):
    command: list[str]
    metric: str


class Variant(NamedTuple):
    model: dict[str, Any]  # The fields of its BertConfig.
    pretrain: list[str]
    tasks: dict[str, FineTuning]
    checkpoint: str | None  # A model that is pretrained already, in place of `model` and `pretrain`.


def define_flags(define: Define) -> None:
    define.string("config", "configs/ablations.json", "The studies, and the scale to run them at.")
    define.strings("studies", None, "Which of its studies to run. The default is all.")
    define.string("input_file", None, "The text to pretrain on.", required=True)
    define.string("vocab_file", None, "The vocabulary.", required=True)
    define.string("data_dir", None, "What {data} stands for in the config.", required=True)
    define.integer("seeds", 3, "Fine-tuning runs of each variant on each task.")
    define.string("output_dir", None, "Where the runs and the results go.", required=True)


def main(flags: Flags) -> None:
    from bert_tf import files

    studies = read_studies(flags)
    _check_results_are_ours(flags, studies)
    for name, variants in studies.items():
        scores = {title: _score(variant, flags) for title, variant in variants.items()}
        stem = os.path.join(flags.output_dir, name)
        files.write_json(f"{stem}.json", scores)
        table = _table(scores)
        files.write(f"{stem}.md", table)
        _plot(scores, f"{stem}.png")
        print(f"\n{name}\n\n{table}", flush=True)


def _check_results_are_ours(flags: Flags, studies: Iterable[str]) -> None:
    """A study's results replace earlier ones only in a folder where this tool has run before."""
    from bert_tf import files, outputs

    results = [
        os.path.join(flags.output_dir, name + end) for name in studies for end in (".json", ".md", ".png")
    ]
    outputs.check_inputs_survive(results, [flags.config, flags.input_file, flags.vocab_file], "--output_dir")
    existing = [path for path in results if files.gfile.exists(path)]
    if existing and not files.glob(os.path.join(flags.output_dir, "runs", "*", "command.json")):
        raise UserError(f"{existing[0]} would be replaced. Choose another --output_dir.")


def read_studies(flags: Flags) -> dict[str, dict[str, Variant]]:
    """The variants of each chosen study. All are checked now, as the last may start hours from now."""
    from bert_tf import textfiles

    config = textfiles.read_json(flags.config)
    try:
        known = config["studies"]
        for name in flags.studies or ():
            if name not in known:
                raise UserError(f"--studies has {name}, which is not one of {', '.join(known)}.")
        for name in known:
            if not (known[name]["tasks"] and known[name]["variants"]):
                raise UserError(f"The study {name} needs a task and a variant.")
        return {
            name: {title: _variant(flags, config, known[name], title) for title in known[name]["variants"]}
            for name in flags.studies or known
        }
    except KeyError as error:
        raise UserError(f"{flags.config} lacks {error}. See configs/ablations.json for the form.") from None
    except (TypeError, AttributeError) as error:
        raise UserError(f"{flags.config} is not in the form of configs/ablations.json: {error}.") from None


def _variant(flags: Flags, config: dict[str, Any], study: dict[str, Any], title: str) -> Variant:
    """A variant's settings override its study's, and those the file's."""
    from bert_tf import files
    from bert_tf.modeling.config import BertConfig
    from bert_tf.text import vocabulary

    levels = (config, study, study["variants"][title])
    for level, allowed in zip(levels, (["tasks", "studies"], ["tasks", "variants"], []), strict=True):
        unknown = sorted(set(level) - {*_SETTINGS, *allowed})
        if unknown:
            raise UserError(f"{flags.config} has {unknown[0]!r}, which is not one of {', '.join(_SETTINGS)}.")
    checkpoint = next((level["checkpoint"] for level in levels[::-1] if "checkpoint" in level), None)
    if checkpoint and any({"model", "pretrain"} & set(level) for level in levels[1:]):
        raise UserError(f"{title!r} starts from {checkpoint}, so it takes no model or pretrain settings.")
    shape = {name: value for level in levels for name, value in level.get("model", {}).items()}
    model = BertConfig(**shape, vocab_size=len(vocabulary.read_vocabulary(flags.vocab_file)))
    pretrain, fine_tune = (
        [flag for level in levels for flag in level.get(phase, ())] for phase in ("pretrain", "fine_tune")
    )
    corpus = [f"--input_file={flags.input_file}", f"--vocab_file={flags.vocab_file}"]
    variant = Variant(model.to_dict(), ["run_pretraining", *corpus, *pretrain], {}, checkpoint)
    cli.check([*variant.pretrain, "--bert_config_file=later", *_ACTIONS, "--output_dir=later"])
    for name in study["tasks"]:
        task = config["tasks"][name]
        paths = [flag.partition("=")[2] for flag in task["command"] if "{data}" in flag]
        files.expand(path.replace("{data}", flags.data_dir) for path in paths)
        command = [flag.replace("{data}", flags.data_dir) for flag in task["command"]] + fine_tune
        cli.check([*command, "--init_checkpoint=later", *_ACTIONS, "--output_dir=later"])
        variant.tasks[name] = FineTuning(command, task["metric"])
    return variant


def _pretrain(variant: Variant, output_dir: str) -> str:
    from bert_tf import files

    config_file = os.path.join(output_dir, "models", f"{_name_for(variant.model)}.json")
    files.write_json(config_file, variant.model)
    return _run(output_dir, [*variant.pretrain, f"--bert_config_file={config_file}"])


def _score(variant: Variant, flags: Flags) -> dict[str, list[float]]:
    from bert_tf import textfiles

    model = variant.checkpoint or _pretrain(variant, flags.output_dir)
    scores: dict[str, list[float]] = {}
    for (name, task), seed in itertools.product(variant.tasks.items(), range(1, flags.seeds + 1)):
        folder = _run(
            flags.output_dir, [*task.command, f"--init_checkpoint={model}", f"--random_seed={seed}"]
        )
        metrics = textfiles.read_json(os.path.join(folder, "metrics.json"))
        if task.metric not in metrics:
            raise UserError(f"{name} has no metric {task.metric!r}. Choose one of {', '.join(metrics)}.")
        scores.setdefault(f"{name} {task.metric}", []).append(metrics[task.metric])
    return scores


def _run(output_dir: str, command: list[str]) -> str:
    """Runs a command unless it has finished. Its folder is named by its flags, so studies share their common runs."""
    from bert_tf import files

    folder = os.path.join(output_dir, "runs", _name_for(command))
    if not files.gfile.exists(os.path.join(folder, "metrics.json")):
        print(f"\n{shlex.join(command)}", file=sys.stderr)
        files.write_json(os.path.join(folder, "command.json"), command)
        status = cli.run([*command, *_ACTIONS, f"--output_dir={folder}"])
        if status:
            sys.exit(status)
    return folder


def _name_for(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:12]


def _table(scores: Scores) -> str:
    tasks = list(next(iter(scores.values())))
    rows = [["Variant", *tasks], ["---"] * (len(tasks) + 1)]
    rows += [[name, *map(_summary, by_task.values())] for name, by_task in scores.items()]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", "Each figure is the mean over the seeds ± their standard deviation.", ""])


def _summary(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.3f}" + (f" ± {statistics.stdev(scores):.3f}" if scores[1:] else "")


def _plot(scores: Scores, path: str) -> None:
    """A dot for each seed, and a bar at their mean."""
    from bert_tf.training import plots

    tasks = list(next(iter(scores.values())))
    figure = plots.new_figure(2 + 3.5 * len(tasks), 1.2 + 0.4 * len(scores))
    for axes, task in zip(figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0], tasks, strict=True):
        for row, by_task in enumerate(scores.values()):
            axes.plot(by_task[task], [row] * len(by_task[task]), "o", color="C0", alpha=0.5)
            axes.plot(statistics.mean(by_task[task]), row, "|", color="black", markersize=16)
        axes.set_yticks(range(len(scores)), list(scores))
        axes.set(title=task, ylim=(len(scores) - 0.5, -0.5))
    plots.save(figure, path)


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))

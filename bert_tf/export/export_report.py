"""An export beside its source: their answers, scores, sizes and latencies."""

import functools
import logging
import math
import statistics
import time
from typing import Any

import cpuinfo

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.errors import UserError
from bert_tf.export import samples
from bert_tf.export.engine import threads
from bert_tf.export.loaded_task import ExportedTask, LoadedTask
from bert_tf.options.export import READING, ExportOptions
from bert_tf.options.fields import Given, fill, options_of, refuse
from bert_tf.tasks import agreement, catalog
from bert_tf.tasks.base import signed_score
from bert_tf.tasks.fill_mask.task import FillMask

log = logging.getLogger(__name__)

REPORT = "export_report.json"
# Those that decide the speed of float32, int8 and bfloat16, on x86 and on Arm.
_EXTENSIONS = (
    "avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16",
    "asimd", "asimddp", "i8mm", "bf16", "sve",
)  # fmt: skip
_FLOAT32_TOLERANCE = 5e-3
_LOW_AGREEMENT = 0.9


class Comparison:
    """Reads the eval file and measures the source at once, so that mistakes show before the conversion."""

    def __init__(
        self, source: LoadedTask, checkpoint: Checkpoint, options: ExportOptions, given: Given
    ) -> None:
        self._options, self._prepared, task = options, None, source.task
        if options.eval_file is not None:
            if isinstance(task, FillMask):
                raise UserError("fill_mask has no score. Leave out --eval_file.")
            reading = {name: given[name] for name in options_of(*READING) if name in given}
            refuse(
                reading, sorted(set(reading) - set(options_of(task.file_options))), f"on the task {task.name}"
            )
            self._prepared = catalog.read_eval_data(
                task, checkpoint, fill(task.file_options, reading, eval_file=options.eval_file)
            )
        self._answers, self._source = self._measure(source, "source")
        self._source["megabytes"] = round(
            sum(4 * math.prod(each.shape) for each in source.model.weights) / 1e6, 2
        )
        if not all(map(math.isfinite, agreement.numbers(self._answers))):
            raise UserError(
                "The model's answers are not numbers, so its weights are damaged or training diverged. "
                "Export an earlier checkpoint."
            )

    def _measure(self, loaded: LoadedTask | ExportedTask, name: str) -> tuple[list[Any], dict[str, Any]]:
        answers, seconds = [], []
        for sample in samples.inputs(loaded.task, 20):  # The median leaves out the first calls, which trace.
            start = time.perf_counter()
            # Left unfinished, it does not warn of a cut sample.
            answers.append(next(loaded.answer([sample])))
            seconds.append(time.perf_counter() - start)
        figures: dict[str, Any] = {"milliseconds": round(1000 * statistics.median(seconds), 2)}
        if self._prepared:
            log.info("Scoring the %s on %s.", name, self._options.eval_file)
            figures["metrics"] = self._prepared[0].evaluate(self._prepared[1], loaded.infer).metrics
        return answers, figures

    def with_export(self, exported: ExportedTask, folder: str) -> dict[str, Any]:
        """The report. It refuses an export that has lost too much."""
        options, (answers, figures) = self._options, self._measure(exported, "export")
        figures["megabytes"] = round(
            sum(files.gfile.stat(path).length for path in files.expand([folder])) / 1e6, 2
        )
        alike, difference = (
            agreement.agreement(self._answers, answers),
            agreement.difference(self._answers, answers),
        )
        report = {
            "format": options.format,
            "precision": options.precision,
            "source": self._source,
            "export": figures,
            "sample_texts": len(answers),
            "agreement": alike.value,
            "agreement_measure": alike.measure,
            "largest_difference": difference,
            **processor(),
        }
        is_off = options.precision == "float32" and (
            difference > _FLOAT32_TOLERANCE or alike.value < _LOW_AGREEMENT
        )
        if is_off or not math.isfinite(difference):
            raise UserError(
                f"The export does not answer as its source, and was not published.\n{as_text(report)}"
            )
        if self._prepared:
            name, score = next(iter(self._source["metrics"].items()))
            points = 1 if exported.task.name == "squad" else 100
            lost = points * signed_score(name, score - figures["metrics"][name])
            report |= {"metric": name, "points_lost": round(lost, 4)}
            if not report["points_lost"] <= options.max_loss:
                raise UserError(
                    f"The export loses {lost:.2f} points of {name}, over --max_loss={options.max_loss:g}, and was "
                    f"not published. Try another --format or --precision, or allow more.\n{as_text(report)}"
                )
        elif alike.value < _LOW_AGREEMENT:
            log.warning(
                "The export often answers otherwise than its source. Give --eval_file, to see what it loses."
            )
        if options.precision == "bfloat16" and not any(
            "bf16" in name for name in report["vector_extensions"]
        ):
            log.warning("This processor has no bfloat16 instructions. On such a one, float32 is quicker.")
        if (options.format, options.precision) == ("saved_model", "int8"):
            log.info("In TF Serving, int8 is smaller but no quicker. For speed, add --format=litert or onnx.")
        return report


@functools.cache
def processor() -> dict[str, Any]:
    info = cpuinfo.get_cpu_info()
    flags = {flag.replace("_", "") for flag in info.get("flags", ())}
    return {
        "processor": info.get("brand_raw", info.get("arch")),
        "threads": threads(),
        "vector_extensions": [name for name in _EXTENSIONS if name.replace("_", "") in flags],
    }


def as_text(report: dict[str, Any]) -> str:
    both = report["source"], report["export"]
    rows = [
        ["", "source", "export"],
        *(
            [[name, *(f"{each['metrics'][name]:.4f}" for each in both)]]
            if (name := report.get("metric"))
            else []
        ),
        ["size, MB", *(f"{each['megabytes']:,.1f}" for each in both)],
        ["latency, ms", *(f"{each['milliseconds']:,.1f}" for each in both)],
    ]
    return "\n".join(
        [
            *(f"  {row[0]:14}{row[1]:>10}{row[2]:>10}" for row in rows),
            f"  Agreement on {report['sample_texts']} sample texts: {report['agreement']:.4f} "
            f"({report['agreement_measure']}). Their numbers differ by up to {report['largest_difference']:.2g}.",
            f"  Latency is for one short text, on {report['threads']} thread(s) of {report['processor']} "
            f"({', '.join(report['vector_extensions']) or 'no known vector extensions'}).",
        ]
    )

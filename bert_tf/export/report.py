"""The report that is printed for an export, and kept in its folder."""

import functools
from typing import Any

import cpuinfo

from bert_tf.runtime.engines import threads

FILE = "export_report.json"
# Those that decide the speed of float32, int8 and bfloat16, on x86 and on Arm.
_EXTENSIONS = (
    "avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16",
    "asimd", "asimddp", "i8mm", "bf16", "sve",
)  # fmt: skip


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
    source, export, extensions = report["source"], report["export"], report["vector_extensions"]
    lines = [f"{'':14}{'source':>10}{'export':>10}"]
    if "metric" in report:
        name = report["metric"]
        lines.append(f"{name:14}{source['metrics'][name]:10.4f}{export['metrics'][name]:10.4f}")
    lines += [
        f"{'size, MB':14}{source['megabytes']:10,.1f}{export['megabytes']:10,.1f}",
        f"{'latency, ms':14}{source['milliseconds']:10,.1f}{export['milliseconds']:10,.1f}",
        f"Agreement on {report['sample_texts']} texts: {report['agreement']:.4f} ({report['agreement_measure']}). "
        f"Probabilities or scores move by {report['mean_difference']:.2g} on average, "
        f"and {report['largest_difference']:.2g} at most.",
        f"Latency is for one short text, on {report['threads']} thread(s) of {report['processor']} "
        f"({', '.join(extensions) or 'no known vector extensions'}).",
    ]
    if report.get("engine_milliseconds"):
        (quick, least), (slow, most) = sorted(report["engine_milliseconds"].items(), key=lambda each: each[1])
        lines.append(
            f"Here, --format={quick} runs this model's layers {most / least:.2f} times as fast as {slow}."
        )
    if report["kept_in_float32"]:
        lines.append(f"To agree, it keeps these in float32: {', '.join(report['kept_in_float32'])}.")
    if report["precision"] == "bfloat16" and not any("bf16" in name for name in extensions):
        lines.append("This processor has no bfloat16 instructions. On such a one, float32 is quicker.")
    if (report["format"], report["precision"]) == ("saved_model", "int8"):
        lines.append("In TF Serving, int8 is smaller but no quicker. For speed, add --format=litert or onnx.")
    return "\n".join(f"  {line}" for line in lines)

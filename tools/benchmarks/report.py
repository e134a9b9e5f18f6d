"""From timed rounds to a Markdown table."""

import statistics
from typing import Any, NamedTuple

OURS = "bert-tf"
Round = dict[str, Any]  # "seconds", "megabytes", and whatever else the contestant returned.


class Work(NamedTuple):
    """What one round holds, which is the same for every contestant."""

    sequences: int
    tokens: int  # Without padding.
    flops: float


class Summary(NamedTuple):
    rounds: int
    tokens_per_second: float  # The median.
    slowest: float
    fastest: float
    our_lead: float  # Our rate over this one.
    megabytes: float
    share_of_machine: float | None
    latency: float | None  # The median over all requests of all rounds, in seconds.
    accuracy: float | None = None


def summarize(work: Work, rounds: dict[str, list[Round]], machine_flops: float) -> dict[str, Summary]:
    def rates(name: str) -> list[float]:
        return [work.tokens / one["seconds"] for one in rounds[name]]

    summaries, ours = {}, OURS if OURS in rounds else next(iter(rounds))
    for name, own in rounds.items():
        rate = statistics.median(rates(name))
        latencies = [seconds for one in own for seconds in one.get("latencies", ())]
        summaries[name] = Summary(
            rounds=len(own),
            tokens_per_second=rate,
            slowest=min(rates(name)),
            fastest=max(rates(name)),
            our_lead=statistics.median(rates(ours)) / rate,
            megabytes=max(one["megabytes"] for one in own),
            share_of_machine=rate / work.tokens * work.flops / machine_flops if work.flops else None,
            latency=statistics.median(latencies) if latencies else None,
            accuracy=own[0].get("accuracy"),
        )
    return summaries


def table(title: str, work: Work, summaries: dict[str, Summary]) -> str:
    rows = [_cells(name, summary) for name, summary in summaries.items()]
    header = list(rows[0])
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *(list(row.values()) for row in rows)]
    heading = f"### {title}: {work.sequences:,} sequences and {work.tokens:,} real tokens a round\n\n"
    return heading + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cells(name: str, summary: Summary) -> dict[str, str]:
    spread = f"{summary.slowest:,.0f} to {summary.fastest:,.0f}" if summary.rounds > 1 else "one round"
    cells = {
        "Contestant": name,
        "Real tokens/s": f"{summary.tokens_per_second:,.0f}",
        "Range": spread,
        f"{OURS}'s lead": f"{summary.our_lead:.2f}",
        "Peak MB": f"{summary.megabytes:,.0f}",
    }
    if summary.share_of_machine is not None:
        cells["Share of product rate"] = f"{summary.share_of_machine:.0%}"
    if summary.latency is not None:
        cells["Median request, ms"] = f"{summary.latency * 1000:,.2f}"
    if summary.accuracy is not None:
        cells["Accuracy"] = f"{summary.accuracy * 100:.2f}"
    return cells

"""Times create_pretraining_data beside Model Garden's, and on ten times the corpus, as whole processes.

Ours reads the corpus as it is. Model Garden's gets the same text, already cleaned and broken into sentences.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import Cost, measure

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags

SCALE = 10
_OURS = ["-m", "bert_tf", "create_pretraining_data"]
_MODEL_GARDEN = ["-m", "official.nlp.data.create_pretraining_data"]


def define_flags(define: Define) -> None:
    define.strings("input_file", None, "The corpus: local files, folders or globs.", required=True)
    define.string("vocab_file", None, "An uncased vocab.txt.", required=True)
    define.integer("dupe_factor", 5, "Passes over the corpus.")
    define.integer("repeats", 1, "Interleaved runs of each command, of which the median counts.")


def main(flags: Flags) -> None:
    import tensorflow as tf

    from bert_tf.pretraining import corpus

    names = corpus.expand(flags.input_file)
    with tempfile.TemporaryDirectory() as temporary:
        sentences, larger, output = (Path(temporary, name) for name in ("sentences", "larger", "records"))
        with sentences.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in corpus.Corpus(names, corpus.CorpusOptions()).sentences())
        larger.mkdir()
        for index, name in enumerate(names * SCALE):
            shutil.copyfile(name, larger / f"{index:06}")

        shared = [f"--vocab_file={flags.vocab_file}", f"--dupe_factor={flags.dupe_factor}"]
        shared.append(f"--output_file={output}")
        commands = {
            "import tensorflow": ["-c", "from bert_tf.binaries import process; process.import_tensorflow()"],
            "bert-tf": [*_OURS, f"--input_file={','.join(flags.input_file)}", *shared],
            "Model Garden": [*_MODEL_GARDEN, f"--input_file={sentences}", *shared],
            f"bert-tf, {SCALE} times": [*_OURS, f"--input_file={larger}", *shared],
        }
        runs: dict[str, list[Cost]] = {name: [] for name in commands}
        for _ in range(flags.repeats):
            for name, arguments in commands.items():
                runs[name].append(cost := measure([sys.executable, *arguments]))
                written = ""
                if output.exists():
                    count = sum(map(len, tf.data.TFRecordDataset(str(output)).batch(4096)))
                    written = f"{count:12,} records"
                    output.unlink()
                print(f"{name:20}{cost.seconds:8.1f} s{cost.megabytes:8.0f} MB{written}", flush=True)

    start, ours, peer, scaled = (Cost(*map(statistics.median, zip(*r, strict=True))) for r in runs.values())
    print(
        f"\nModel Garden takes {peer.seconds / ours.seconds:.1f} times our time "
        f"and {peer.megabytes / ours.megabytes:.2f} times our memory.\n"
        f"{SCALE} times the corpus takes {scaled.seconds / ours.seconds:.1f} times the time "
        f"({(scaled.seconds - start.seconds) / (ours.seconds - start.seconds):.1f} without the import) "
        f"and {scaled.megabytes / ours.megabytes:.2f} times the memory."
    )


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))

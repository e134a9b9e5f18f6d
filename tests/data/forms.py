"""The same data in each form that tools and people save it in. Each writer returns a path and the options it needs."""

import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.data.saving import as_csv, save


def json_lines(path, rows):
    return save(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def arrow(path, rows, **features):
    """Parquet, or by the name an Arrow file or stream, with `features` as Hugging Face stores them."""
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    open_writer = {".parquet": pq.ParquetWriter, ".feather": pa.ipc.new_file, ".arrow": pa.ipc.new_stream}
    with open_writer[path.suffix](path, table.schema) as writer:
        writer.write_table(table)
    return str(path)


def frame(path, rows, **options):
    pd.DataFrame(rows).to_csv(path, **options)
    return str(path)


def label_studio(data, values, kind):
    results = [{"from_name": "kind", "to_name": "text", "type": kind, "value": value} for value in values]
    return {"id": 1, "data": data, "annotations": [{"result": results, "was_cancelled": False}]}


def classification(folder, pairs):
    """`pairs` are (text, label), with each label's rows together and the labels in order."""
    rows = [{"text": text, "label": label} for text, label in pairs]
    names = sorted({label for _, label in pairs}, reverse=True)
    numbered = [{"text": text, "label": names.index(label)} for text, label in pairs]
    classes = {"names": names, "_type": "ClassLabel"}
    for name in ("f.parquet", "f.feather", "f.arrow"):
        yield arrow(folder / name, numbered, label=classes), {}
    arrow(folder / "saved/data-00000-of-00001.arrow", numbered, label=classes)
    save(folder / "saved/state.json", "{}")
    yield str(folder / "saved"), {}
    yield json_lines(folder / "numbers.jsonl", numbered), {"label_names": names}
    yield save(folder / "bare.csv", as_csv(pairs)), {}
    yield (
        save(
            folder / "bare.tsv",
            as_csv([(n, label, text) for n, (text, label) in enumerate(pairs)], delimiter="\t"),
        ),
        {},
    )
    yield save(folder / "bare.xlsx", list(map(list, pairs))), {}
    yield (
        save(folder / "named.csv", as_csv(pairs)),
        {"header": False, "text_column": "1", "label_column": "2"},
    )
    yield (
        save(
            folder / "f.train",
            "".join(f"__label__{label} {text}\r\n" for text, label in pairs).encode("utf-16"),
        ),
        {},
    )
    for number, (text, label) in enumerate(pairs):
        save(folder / f"classes/{label}/{number}.txt", text + "\r\n")
    save(folder / f"classes/{label}/.DS_Store", b"\0\xff")
    yield str(folder / "classes"), {}
    first = save(folder / "parts/1.csv", as_csv([("Label", "Text"), pairs[0][::-1]], delimiter=";"))
    second = json_lines(folder / "parts/2.jsonl", rows[1:])
    yield f"{first},{second}", {}
    yield str(folder / "parts/*"), {}
    yield save(folder / "columns.json", pd.DataFrame(rows).to_json()), {}
    yield save(folder / "split.json", pd.DataFrame(rows).to_json(orient="split")), {}
    yield save(folder / "wrapped.json", json.dumps({"version": 1, "data": rows}, indent=1)), {}
    tasks = [label_studio({"text": text}, [{"choices": [label]}], "choices") for text, label in pairs]
    yield save(folder / "studio.json", json.dumps(tasks)), {}
    yield (
        json_lines(
            folder / "prodigy.jsonl",
            [{"text": text, "accept": [label], "answer": "accept"} for text, label in pairs],
        ),
        {},
    )


def tagged_words(folder, sentences):
    """`sentences` are (words, tags)."""
    names = sorted({tag for _, tags in sentences for tag in tags}, reverse=True)
    rows = [{"tokens": list(words), "ner_tags": list(tags)} for words, tags in sentences]
    numbered = [row | {"ner_tags": list(map(names.index, row["ner_tags"]))} for row in rows]
    yield json_lines(folder / "names.jsonl", rows), {}
    yield json_lines(folder / "numbers.jsonl", numbered), {"label_names": names}
    yield (
        arrow(folder / "f.parquet", numbered, ner_tags={"feature": {"names": names}, "_type": "Sequence"}),
        {},
    )
    yield arrow(folder / "f.arrow", numbered, ner_tags=[{"names": names}]), {}
    yield frame(folder / "lists.csv", rows), {}
    arrays = [{name: np.array(values, object) for name, values in row.items()} for row in rows]
    yield frame(folder / "arrays.csv", arrays, sep=";"), {}
    yield (
        frame(
            folder / "spaces.csv",
            [{"text": " ".join(words), "labels": " ".join(tags)} for words, tags in sentences],
        ),
        {},
    )
    each = [
        (n, word, tag) for n, sentence in enumerate(sentences) for word, tag in zip(*sentence, strict=True)
    ]
    by_word = [{"sentence_id": n, "words": word, "labels": tag} for n, word, tag in each]
    yield frame(folder / "words.tsv", by_word, sep="\t", index=False), {}
    yield arrow(folder / "words.parquet", by_word), {}
    once = [
        [f"Sentence: {n}" * (n != before[0]), word, "NN", tag]
        for before, (n, word, tag) in itertools.pairwise([(-1,), *each])
    ]
    yield (
        save(folder / "once.csv", as_csv([["Sentence #", "Word", "POS", "Tag"], *once]).encode("utf-8-sig")),
        {},
    )
    gaps = [line for sentence in sentences for line in (*zip(*sentence, strict=True), ("", ""))]
    yield save(folder / "gaps.csv", as_csv([("word", "tag"), *gaps], lineterminator="\r\n")), {}
    yield save(folder / "bare.csv", as_csv(gaps, delimiter=";")), {}
    yield frame(folder / "indexed.csv", [{"token": word, "tag": tag} for word, tag in gaps]), {}
    yield save(folder / "reversed.bio", "".join(f"{tag}\t{word}\n" for word, tag in gaps)), {}
    lines = "".join(f"{word}\t{names.index(tag)}\n" if word else "\n" for word, tag in gaps)
    yield save(folder / "numbers.conll", lines), {"label_names": names}


def spans(folder, texts):
    """`texts` are (text, [(start, end, type)]). The tools that run in a browser count UTF-16 units."""

    def units(text, offset):
        return len(text[:offset].encode("utf-16-le")) // 2

    def objects(text, found):
        return [
            {"start": units(text, a), "end": units(text, b), "text": text[a:b], "labels": [kind]}
            for a, b, kind in found
        ]

    yield (
        json_lines(
            folder / "doccano.jsonl",
            [
                {"text": text, "label": [[units(text, a), units(text, b), kind] for a, b, kind in found]}
                for text, found in texts
            ],
        ),
        {},
    )
    rows = [
        {
            "text": text,
            "entities": [
                {"id": 1, "label": kind, "start_offset": a, "end_offset": b} for a, b, kind in found
            ],
            "relations": [],
        }
        for text, found in texts
    ]
    yield json_lines(folder / "relations.jsonl", rows), {}
    rows = [
        {
            "text": text,
            "tokens": [{"text": text, "start": 0}],
            "answer": "accept",
            "spans": [{"start": a, "end": b, "label": kind} for a, b, kind in found],
        }
        for text, found in texts
    ]
    yield json_lines(folder / "prodigy.jsonl", rows), {}
    yield arrow(folder / "spans.parquet", rows), {}
    tasks = [label_studio({"text": text}, objects(text, found), "labels") for text, found in texts]
    yield save(folder / "studio.json", json.dumps(tasks, indent=1)), {}
    yield (
        frame(
            folder / "studio.csv",
            [
                {"text": text, "label": json.dumps(objects(text, found)) if found else ""}
                for text, found in texts
            ],
        ),
        {},
    )
    yield save(folder / "spacy.json", json.dumps([[text, {"entities": found}] for text, found in texts])), {}


def questions(folder, rows):
    """`rows` are (id, question, context, answer, start)."""
    nested = [
        {
            "id": id,
            "question": question,
            "context": context,
            "answers": {"text": [text], "answer_start": [start]},
        }
        for id, question, context, text, start in rows
    ]
    flat = [
        dict(zip(("id", "Question", "Context", "Answer", "Answer start"), row, strict=True)) for row in rows
    ]
    yield json_lines(folder / "hub.jsonl", nested), {}
    yield arrow(folder / "hub.parquet", nested), {}
    pd.read_parquet(folder / "hub.parquet").to_csv(folder / "arrays.csv")
    yield str(folder / "arrays.csv"), {}
    yield save(folder / "wrapped.json", json.dumps({"data": nested})), {}
    yield frame(folder / "flat.csv", flat, sep=";", encoding="utf-8-sig", lineterminator="\r\n"), {}
    yield save(folder / "flat.xlsx", [["Questions"], [], list(flat[0]), *map(list, rows)]), {}
    yield json_lines(folder / "spaces.jsonl", [row | {"Answer": f" {row['Answer']} "} for row in flat]), {}
    units = [len(context[:start].encode("utf-16-le")) // 2 for _, _, context, _, start in rows]
    yield (
        json_lines(
            folder / "units.jsonl",
            [row | {"Answer start": start} for row, start in zip(flat, units, strict=True)],
        ),
        {},
    )
    yield (
        json_lines(folder / "off.jsonl", [row | {"Answer start": row["Answer start"] + 1} for row in flat]),
        {},
    )
    paragraphs = [
        {
            "context": context,
            "qas": [{"id": id, "question": question, "answers": [{"text": text, "answer_start": start}]}],
        }
        for id, question, context, text, start in rows
    ]
    yield save(folder / "paragraphs.json", json.dumps(paragraphs)), {}

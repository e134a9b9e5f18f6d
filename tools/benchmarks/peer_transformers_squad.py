"""A whole SQuAD prediction job in Transformers: `MODEL QUESTIONS OUTPUT_DIR`."""

import collections
import json
import sys
from pathlib import Path

import torch
import transformers

# run_squad's defaults.
LENGTH, STRIDE, BATCH_SIZE, LONGEST_ANSWER, N_BEST = 384, 128, 8, 30, 20


@torch.inference_mode()
def main(folder: str, questions_file: str, output_dir: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.BertForQuestionAnswering.from_pretrained(folder, attn_implementation="sdpa").eval()
    articles = json.loads(Path(questions_file).read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    asked = [(qa["id"], qa["question"], p["context"]) for p in paragraphs for qa in p["qas"]]
    ids, questions, contexts = map(list, zip(*asked, strict=True))
    windows = tokenizer(
        questions,
        contexts,
        truncation="only_second",
        max_length=LENGTH,
        stride=STRIDE,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    order = sorted(range(len(windows.input_ids)), key=lambda window: -len(windows.input_ids[window]))
    answers = collections.defaultdict(list)
    for start in range(0, len(order), BATCH_SIZE):
        chosen = order[start : start + BATCH_SIZE]
        batch = {name: [windows[name][window] for window in chosen] for name in tokenizer.model_input_names}
        outputs = model(**tokenizer.pad(batch, return_tensors="pt"))
        for window, starts, ends in zip(chosen, outputs.start_logits, outputs.end_logits, strict=True):
            question, offsets = windows.overflow_to_sample_mapping[window], windows.offset_mapping[window]
            context = slice(windows.sequence_ids(window).index(1), len(offsets) - 1)
            for score, first, last in _best_spans(starts[context], ends[context]):
                text = contexts[question][offsets[context][first][0] : offsets[context][last][1]]
                answers[ids[question]].append((score, text))

    n_best = {name: sorted(found, reverse=True)[:N_BEST] for name, found in answers.items()}
    Path(output_dir, "nbest_predictions.json").write_text(json.dumps(n_best))
    Path(output_dir, "predictions.json").write_text(json.dumps({name: n_best[name][0][1] for name in n_best}))


def _best_spans(starts: torch.Tensor, ends: torch.Tensor) -> list[tuple[float, int, int]]:
    size = len(starts)
    allowed = torch.ones(size, size, dtype=torch.bool).triu().tril(LONGEST_ANSWER - 1)
    scores, spans = (starts[:, None] + ends).where(allowed, -torch.inf).flatten().topk(min(N_BEST, size))
    return [(score, *divmod(span, size)) for score, span in zip(scores.tolist(), spans.tolist(), strict=True)]


if __name__ == "__main__":
    main(*sys.argv[1:])

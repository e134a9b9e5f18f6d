"""Runs in the peers' environment: `python random_models.py make FOLDER SEED...`, or `reopen FOLDER`.

`make` writes small random models, each with settings drawn from a seeded generator, and `expected.json` with
the answers of Transformers or sentence-transformers. `reopen` answers again from the folders in `again/`.
Seeds from 100 give BERT's successors, and for those `make` also saves gradients, as the weights of a model folder.
"""

import json
import random
import shutil
import sys
from pathlib import Path

import sentence_transformers as st
import tokenizers
import torch
import transformers as hf
from sentence_transformers.sentence_transformer import modules
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

torch.set_grad_enabled(False)
hf.logging.disable_progress_bar()
ROOT = Path(sys.argv[2])
WORDS = "the ferry leaves at dawn and bees keep a hive warm all winter Schön würde Café 北京 欢迎 you don't 42 , . !"
CORPUS = [" ".join(random.Random(n).choices(WORDS.split(), k=12)) for n in range(300)]
TEXTS = [
    "The ferry leaves at dawn.",
    "Schön, würde 北京欢迎 you  don't!",
    "Take zorbafen, Zorbafen or xzorbafen at [E1]dawn [E1] new hive.",
    " ".join(CORPUS[:6]),
]
OTHERS = ["bees keep warm", " ".join(CORPUS[6:9]), "at dawn", " ".join(CORPUS[9:16])]
FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert", "electra")
SUCCESSORS = ("mpnet", "deberta-v2", "modernbert")
KINDS = {
    "classification": hf.AutoModelForSequenceClassification,
    "embedding": hf.AutoModel,
    "tagging": hf.AutoModelForTokenClassification,
    "squad": hf.AutoModelForQuestionAnswering,
    "multiple_choice": hf.AutoModelForMultipleChoice,
    "fill_mask": hf.AutoModelForMaskedLM,
}
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def modernbert_tokenizer(options):
    learner = tokenizers.Tokenizer(models.BPE())
    learner.normalizer = normalizers.NFC()
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    learner.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=330, initial_alphabet=alphabet))
    learner.add_tokens(["   ", "  "])
    learner.add_special_tokens(
        [tokenizers.AddedToken(token, lstrip=token == "[MASK]") for token in BERT_TOKENS]
    )
    markers = [(token, learner.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    learner.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", markers
    )
    roles = {f"{token[1:-1].lower()}_token": token for token in BERT_TOKENS}
    names = ["input_ids", "attention_mask"]
    return hf.TokenizersBackend(tokenizer_object=learner, model_input_names=names, **roles, **options)


def successor_settings(rng, family, activation):
    """Small buckets and windows, so that short texts reach their limits."""
    values = {"intermediate_size": 24, "max_position_embeddings": 152, "num_hidden_layers": 2}
    if family == "modernbert":
        return values | {
            "num_hidden_layers": 3,
            "hidden_activation": activation,
            "norm_eps": rng.choice([1e-5, 1e-2]),
            "global_attn_every_n_layers": rng.choice([2, 3]),
            "local_attention": rng.choice([6, 16]),
            "local_rope_theta": 50.0,
            "classifier_pooling": "mean" if rng.random() < 0.5 else "cls",
            **dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id")),
        }
    if family == "deberta-v2":
        values |= {"relative_attention": True, "position_biased_input": False, "share_att_key": True}
        values |= {"norm_rel_ebd": "layer_norm", "pos_att_type": "p2c|c2p"}
        values |= rng.choice(
            [{"position_buckets": 8, "max_relative_positions": 30}, {"position_buckets": 64}]
        )
    return values | {"hidden_act": activation, "layer_norm_eps": rng.choice([1e-7, 1e-2])}


def make_tokenizer(rng, family):
    options = {"model_max_length": rng.choice([24, 31, 40]), "truncation_side": rng.choice(["left", "right"])}
    if family == "modernbert":
        tokenizer = modernbert_tokenizer(options)
    elif family == "roberta":
        learner = tokenizers.Tokenizer(models.BPE())
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        learner.train_from_iterator(
            CORPUS,
            trainers.BpeTrainer(vocab_size=330, special_tokens=ROBERTA_TOKENS, initial_alphabet=alphabet),
        )
        learnt = json.loads(learner.to_str())["model"]
        merges = list(map(tuple, learnt["merges"]))
        tokenizer = hf.RobertaTokenizer(
            learnt["vocab"], merges, add_prefix_space=rng.random() < 0.5, **options
        )
    elif family in ("xlm-roberta", "deberta-v2") or (family == "bert" and rng.random() < 0.25):
        pieces = sorted(
            {f"▁{word}"[a:b] for word in WORDS.split() for a in range(3) for b in (a + 1, a + 3, 20)} - {""}
        )
        special = BERT_TOKENS if family == "deberta-v2" else ROBERTA_TOKENS
        vocab = [(token, 0.0) for token in special] + [(piece, -rng.randint(8, 40) / 4) for piece in pieces]
        cls = hf.DebertaV2Tokenizer if family == "deberta-v2" else hf.XLMRobertaTokenizer
        tokenizer = cls(vocab, **options)
    else:
        words = sorted({*WORDS.split(), *WORDS.lower().split(), *WORDS, "schon", "wurde"} - {" "})
        special = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"] if family == "mpnet" else BERT_TOKENS
        tokens = [*special, *words, *(f"##{word}" for word in words)]
        options |= {
            "do_lower_case": rng.random() < 0.6,
            "strip_accents": rng.choice([None, True, False]),
            "tokenize_chinese_chars": rng.random() < 0.6,
        }
        cls = {"distilbert": hf.DistilBertTokenizer, "mpnet": hf.MPNetTokenizer}.get(family, hf.BertTokenizer)
        tokenizer = cls({token: n for n, token in enumerate(tokens)}, **options)
    if rng.random() < 0.6:
        flags = {name: rng.random() < 0.4 for name in ("single_word", "lstrip", "rstrip")}
        tokenizer.add_tokens(
            [hf.AddedToken("zorbafen", normalized=rng.random() < 0.7, **flags), "new hive", "zorba"]
        )
    if rng.random() < 0.6:
        tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]"]})
    return tokenizer


def make_config(rng, family, kind, tokenizer):
    values = {
        "vocab_size": len(tokenizer) + rng.choice([0, 0, 1000]),
        "hidden_size": 16,
        "num_hidden_layers": rng.choice([1, 2]),
        "num_attention_heads": 2,
        "max_position_embeddings": 42,
        "initializer_range": 0.3,
        "pad_token_id": tokenizer.pad_token_id,
    }
    activation = rng.choice(["gelu", "relu", "gelu_new"])
    if family in SUCCESSORS:
        values |= successor_settings(rng, family, activation)
    elif family == "distilbert":
        values |= {"hidden_dim": 24, "activation": activation}
    else:
        values |= {
            "intermediate_size": 24,
            "hidden_act": activation,
            "layer_norm_eps": rng.choice([1e-12, 1e-2]),
        }
        values["classifier_dropout"] = rng.choice([None, 0.3])
    if family.endswith("roberta"):
        values["type_vocab_size"] = 1
    if family == "electra":
        values["embedding_size"] = rng.choice([8, 16])
    if kind == "classification":
        values["num_labels"] = rng.choice([1, 3, 3])
        values["problem_type"] = (
            rng.choice(["regression", "multi_label_classification", None])
            if values["num_labels"] > 1
            else None
        )
    if kind == "tagging":
        values["id2label"] = dict(enumerate(["O", "B-PER", "I-PER"]))
    return hf.AutoConfig.for_model(family, **values)


def add_modules(rng, folder):
    pooling = tuple(rng.sample(POOLINGS, rng.choice([1, 1, 2])))
    layers = [
        modules.Transformer(str(folder)),
        modules.Pooling(16, pooling, include_prompt=rng.random() < 0.5),
    ]
    if rng.random() < 0.5:
        activation = rng.choice([torch.nn.Tanh, torch.nn.Identity, torch.nn.GELU])()
        layers.append(modules.Dense(16 * len(pooling), 12, rng.random() < 0.5, activation))
    options = {"prompts": {"query": "at dawn "}, "default_prompt_name": "query"} if rng.random() < 0.6 else {}
    layers += [modules.Normalize()] * (rng.random() < 0.5)
    model = st.SentenceTransformer(
        modules=layers, truncate_dim=rng.choice([None, 8]), device="cpu", **options
    )
    model.save(str(folder.with_suffix(".st")), create_model_card=False)
    shutil.rmtree(folder)
    folder.with_suffix(".st").rename(folder)


def answers(folder, kind):
    if kind == "embedding":
        return (
            st.SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
            .encode(TEXTS)
            .tolist()
        )
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model, problems = KINDS[kind].from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not problems["missing_keys"], problems
    if kind == "fill_mask":
        inputs = tokenizer(f"{TEXTS[0]}{tokenizer.mask_token} bees", return_tensors="pt")
        return (
            model(**inputs)
            .logits[inputs["input_ids"] == tokenizer.mask_token_id]
            .softmax(1)[:, : len(tokenizer)]
            .topk(5)
            .values.tolist()
        )
    # Of a pair whose two texts are both cut, BERT's odd place goes to the first, as in the original.
    second = [OTHERS[0]] * len(TEXTS) if model.config.model_type == "bert" else OTHERS
    inputs = tokenizer(
        TEXTS, None if kind == "tagging" else second, padding=True, truncation=True, return_tensors="pt"
    )
    if kind == "multiple_choice":
        return model(**{name: ids[None] for name, ids in inputs.items()}).logits[0].tolist()
    outputs = model(**inputs)
    if kind == "classification":
        return outputs.logits.tolist()
    logits = outputs.logits[..., 0] if kind == "tagging" else outputs.start_logits
    return [row[mask > 0].tolist() for row, mask in zip(logits, inputs["attention_mask"], strict=True)]


def save_gradients(folder, kind):
    """Of the logits' sines, on a batch of random ids with mixed lengths. Returns that batch."""
    model = KINDS[kind].from_pretrained(folder, dtype=torch.float32)
    mask = torch.arange(150) < torch.tensor([[150], [9], [31], [3], [70]])
    ids = torch.randint(5, 60, mask.shape).where(mask, model.config.pad_token_id)
    with torch.enable_grad():
        logits = model(input_ids=ids, attention_mask=mask.long()).logits
        (logits if kind == "classification" else logits[mask]).sin().mean().backward()
    for weight in model.parameters():
        weight.copy_(weight.grad)
    model.save_pretrained(folder / "gradients")
    hf.AutoTokenizer.from_pretrained(folder).save_pretrained(folder / "gradients")
    return {"input_ids": ids.tolist(), "input_mask": mask.int().tolist()}


def make(seed):
    rng, folder = random.Random(seed), ROOT / str(seed)
    family, kind = FAMILIES[seed % len(FAMILIES)], list(KINDS)[seed % len(KINDS) if seed < 30 else seed % 2]
    if seed >= 100:
        family, kind = SUCCESSORS[(seed - 100) // len(KINDS)], list(KINDS)[(seed - 100) % len(KINDS)]
    torch.manual_seed(seed)
    tokenizer = make_tokenizer(rng, family)
    model = KINDS[kind].from_config(make_config(rng, family, kind, tokenizer))
    for weight in (weight for weight in model.parameters() if weight.ndim == 1):
        weight += 0.1 * torch.randn_like(weight)
    if family == "modernbert":  # It starts some matrices so small that a mistake in them would hardly show.
        for weight in (weight for weight in model.parameters() if weight.ndim == 2):
            weight.normal_(std=0.3)
    tokenizer.save_pretrained(folder)
    dtype = (
        rng.choice([torch.float32, torch.float16, torch.bfloat16]) if kind != "embedding" else torch.float32
    )
    model.to(dtype).save_pretrained(folder, max_shard_size=rng.choice(["8KB", "1GB"]))
    if kind == "embedding":
        add_modules(rng, folder)
    ids = hf.AutoTokenizer.from_pretrained(folder)(TEXTS, add_special_tokens=False)["input_ids"]
    case = {"family": family, "kind": kind, "ids": ids, "answers": answers(folder, kind)}
    if family in SUCCESSORS and kind in ("classification", "fill_mask"):
        case["batch"] = save_gradients(folder, kind)
    return case


if sys.argv[1] == "make":
    cases = {seed: make(int(seed)) for seed in sys.argv[3:]}
    (ROOT / "expected.json").write_text(json.dumps({"texts": TEXTS, "others": OTHERS, "cases": cases}))
else:
    cases = json.loads((ROOT / "expected.json").read_text())["cases"]
    again = {seed: answers(ROOT / "again" / seed, case["kind"]) for seed, case in cases.items()}
    (ROOT / "again.json").write_text(json.dumps(again))

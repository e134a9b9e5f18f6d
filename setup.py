"""Package metadata. requirements.lock holds the exact versions that the tests run on."""

from pathlib import Path

from setuptools import find_packages, setup

LITERT = ["ai-edge-litert>=2", "tokenizers>=1"]  # The converter is TensorFlow's.
ONNX = ["onnx>=1.17", "onnxruntime>=1.20", "tf2onnx>=1.17", "tokenizers>=1"]
# uvicorn parses HTTP with httptools where that is installed, which leaves more of the processor to the model.
SERVE = ["httptools>=0.6", "prometheus-client>=0.20", "starlette>=0.40", "uvicorn>=0.30"]

setup(
    name="bert-tf",
    version="0.1.0",
    description="BERT on TensorFlow 2 and Keras 3: pretraining, fine-tuning and serving",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11,<3.14",
    packages=find_packages(include=["bert_tf", "bert_tf.*"]),
    package_data={"bert_tf": ["py.typed"]},
    entry_points={"console_scripts": ["bert-tf = bert_tf.binaries.cli:main"]},
    install_requires=[
        # These four are released in step, and TF Serving must match them.
        "tensorflow>=2.20,<2.21",
        "tensorflow-text>=2.20.1,<2.21",
        "tensorflow-serving-api>=2.20,<2.21",
        "tf-models-official>=2.20,<2.21",
        "keras>=3.15.1,<3.16",  # keras-nlp 0.32 does not import under 3.16.
        "keras-nlp>=0.32,<0.33",
        "tensorflow-datasets>=4.9.10,<5",
        "importlib-resources>=6",  # TFDS builders import it without declaring it.
        "setuptools<81",  # tensorflow-hub needs pkg_resources.
        "absl-py>=1.4",
        "apsw>=3.50",  # TensorFlow exports its own SQLite, without FTS5, to the standard sqlite3 module.
        "bm25s>=0.3",
        "faiss-cpu>=1.11",
        "filelock>=3.13",
        "h5py>=3.11",
        "huggingface-hub>=0.34,<3",
        "matplotlib>=3.9",
        "numpy>=2,<3",
        "openpyxl>=3.1",
        "defusedxml>=0.7",  # openpyxl uses it, when present, against XML bombs.
        "pandas>=2.2",
        "protobuf>=5.28",
        "psutil>=5.9",
        "py-cpuinfo>=9",
        "py3langid>=0.4",
        "pyarrow>=17",
        "pystemmer>=2.2",
        "python-calamine>=0.12",
        "pytrec-eval-terrier>=0.5.7",
        "pyyaml>=6",
        "regex>=2024.4",
        "safetensors>=0.8",
        "scikit-learn>=1.5",
        "scipy>=1.13",
        "sentencepiece>=0.2",  # For the layout of its model files.
        "seqeval>=1.2.2",
        "tqdm>=4.66",
    ],
    extras_require={
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            *LITERT,
            *ONNX,
            *SERVE,
        ],
        "gpu": ["tensorflow[and-cuda]>=2.20,<2.21"],
        "litert": LITERT,
        "onnx": ONNX,
        "serve": SERVE,
        "wikipedia": ["apache-beam>=2.70", "mwparserfromhell", "mwxml"],  # To prepare tfds:wikipedia.
    },
)

"""The demo's model and its job, which holds only what a user would know."""

import shlex
import sys
from pathlib import Path

from bisector.errors import Fault
from bisector.spec import JobSpec, parse_spec

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")
PROMPT = "Explain in a few sentences why the sky is blue during the day and why it turns red at sunset."
TOKENS = 56  # about two seconds on one core
PYTHON = shlex.quote(sys.executable)
QUESTIONS = (
    "What causes the tides?",
    "How does a kettle work?",
    "Name a good first pet.",
    "Why do leaves turn yellow?",
    "What is a prime number?",
    "How do I boil an egg?",
    "Who built the pyramids?",
    "What does a compiler do?",
)


def download_model() -> Path:
    """The model's folder in Hugging Face's cache. The library draws the progress bars."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths = [try_to_load_from_cache(MODEL, name) for name in MODEL_FILES]
    if not all(isinstance(path, str) for path in paths):
        try:
            paths = [hf_hub_download(MODEL, name) for name in MODEL_FILES]
        except Exception as error:  # the library passes on the errors of whichever HTTP client it uses
            raise Fault(f"cannot download {MODEL} from Hugging Face: {' '.join(str(error).split())}") from None
    return Path(str(paths[0])).parent


def demo_spec(repository: Path, model: Path) -> JobSpec:
    repro = (
        f'{PYTHON} -m tinyllm --model "$BISECT_MODEL_MAIN" --cache "$BISECT_CACHE" '
        f'--seed "$BISECT_SEED" --tokens {TOKENS} {shlex.quote(PROMPT)}'
    )
    return _spec(repository, model, good="v0.1.0", bad="v0.3.0", repro=repro)


def fluent_spec(repository: Path, model: Path) -> JobSpec:
    """The later releases have a server, whose answers still read well after they have gone wrong."""
    start = f'{PYTHON} -m tinyllm.server "$BISECT_MODEL_MAIN" "$BISECT_CACHE" "$BISECT_PORT"'
    prompts = [{"text": question, "max_tokens": 14, "temperature": 0} for question in QUESTIONS]
    return _spec(repository, model, good="v0.4.0", bad="v0.5.0", server=start, prompts=prompts)


def operator_spec(repository: Path, model: Path) -> JobSpec:
    repro = f'{PYTHON} -m tinytorch "$BISECT_MODEL_MAIN" "Why is the sky blue?"'
    return _spec(repository, model, good="v1.0", bad="v1.1", repro=repro, trace=True)


def _spec(repository: Path, model: Path, **fields: object) -> JobSpec:
    return parse_spec(
        {
            "repo": str(repository),
            **fields,
            "models": {"main": {"path": str(model)}},
            # Decoding is bound by memory, and BLAS threads that spin on a busy machine only slow it.
            "env": {"OPENBLAS_NUM_THREADS": "1"},
        }
    )

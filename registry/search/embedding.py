"""A sentence embedding model, run by ONNX Runtime. Everything here blocks, so it belongs on a thread."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Final, TypeAlias

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer

from registry.search.settings import ModelUnavailable

Vectors: TypeAlias = NDArray[np.float32]

_WEIGHTS: Final = ("onnx/model.onnx", "model.onnx")
_MAX_TOKENS: Final = 256
_MAX_UNKNOWN_SHARE: Final = 0.2
_PACKED: Final = "<f2"


class Embedder:
    def __init__(self, model: str) -> None:
        """Loads a folder or a hub model, which is downloaded the first time. Raises ModelUnavailable."""
        options = onnxruntime.SessionOptions()
        # One core at most, and none while idle: the rest belong to the tasks.
        options.intra_op_num_threads = 1
        try:
            tokenizer, weights = _files(model)
            self._tokenizer = Tokenizer.from_file(tokenizer).compile()
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
            self._inputs = {each.name for each in self._session.get_inputs()}
            self.dimensions = len(self._embed(self._tokens("a test")))
            self.fingerprint = _fingerprint(tokenizer, weights)
        except Exception as error:  # The three libraries share no narrower type, and one raises Exception itself.
            cause = str(error).strip().partition("\n")[0]
            raise ModelUnavailable(
                f"search.model {model!r} could not be loaded: {cause}\n"
                "Name a Hugging Face model or a folder that has tokenizer.json and onnx/model.onnx, "
                "such as Xenova/all-MiniLM-L6-v2."
            ) from error

    def passage(self, text: str) -> bytes:
        """Its unit vector, packed for the store. There are no batches: on a CPU they gain nothing, and need padding."""
        return self._embed(self._tokens(text)).astype(_PACKED).tobytes()

    def query(self, text: str) -> Vectors | None:
        """None for text in a script that the model cannot read, since all such texts look alike to it."""
        tokens = self._tokens(text)
        words = tokens[1:-1]
        if not words or sum(token in self._unknown for token in words) > _MAX_UNKNOWN_SHARE * len(words):
            return None
        return self._embed(tokens)

    def _tokens(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(text[: _MAX_TOKENS * 8].encode(errors="replace").decode())
        tokens = [int(token) for token, real in zip(encoding.ids, encoding.attention_mask, strict=True) if real]
        return tokens if len(tokens) <= _MAX_TOKENS else tokens[: _MAX_TOKENS - 1] + tokens[-1:]

    def _embed(self, tokens: list[int]) -> Vectors:
        ids = np.array([tokens], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0]
        vector: Vectors = output.mean(axis=0) if output.ndim == 2 else output
        return vector / np.linalg.norm(vector)


def unpacked(passages: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(passages), _PACKED).reshape(len(passages), -1).astype(np.float32)


def _fingerprint(*paths: str) -> str:
    """Names a model by all that decides its vectors, since a hub name or a folder may come to hold other files."""
    digest = hashlib.sha256(f"{_MAX_TOKENS} {_PACKED}".encode())
    for path in paths:
        with Path(path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _files(model: str) -> tuple[str, str]:
    folder = Path(model).expanduser()
    if folder.is_dir():
        weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), folder / _WEIGHTS[0])
        return str(folder / "tokenizer.json"), str(weights)
    if folder.is_absolute() or model.startswith("."):
        raise FileNotFoundError("there is no such folder")
    return _from_hub(model, "tokenizer.json"), _from_hub(model, _WEIGHTS[0])


def _from_hub(model: str, name: str) -> str:
    # The cache comes first, so that a restart needs no network and ranks as before.
    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name)

"""The embedding model of the `recall` extra. It runs in this process, on the CPU."""

import os
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from threading import Lock
from typing import TYPE_CHECKING, Final, TypeAlias

from callboard.domain.errors import InvalidInput
from callboard.domain.text import scrub

if TYPE_CHECKING:
    import numpy as np
    from fastembed import TextEmbedding
    from numpy.typing import NDArray

Vector: TypeAlias = "NDArray[np.float32]"

# A query is embedded at each dispatch, so the default is a fast model. It was also trained to
# compare like with like, as a task and an old message are, and needs no instruction prefix.
DEFAULT_MODEL: Final = "Xenova/all-MiniLM-L6-v2"
MAX_EMBEDDED_CHARS: Final = 2_000

_UNRELATED: Final = (
    "The invoice is due at the end of March.",
    "Could you rename this function?",
    "Owls hunt mostly at night.",
    "My train was late again this morning.",
    "Add the flour and stir until smooth.",
    "Which team won the final?",
)
_loading: Final = Lock()


class Embedder:
    """A model that fastembed lists, another one on Hugging Face, or a folder.

    The last two must hold `onnx/model.onnx` and its tokenizer, and use mean pooling. The model is
    downloaded and loaded at the first `embed`. Threads can share an embedder.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        if find_spec("fastembed") is None:
            raise InvalidInput("Recall by meaning needs `pip install 'callboard[recall]'`.")
        name = os.path.expanduser(model)
        self._is_folder = os.path.isdir(name)
        if not self._is_folder and (not isinstance(model, str) or name.startswith(("/", "."))):
            raise InvalidInput(f"The embedding model's folder {name!r} does not exist.")
        self.name = os.path.abspath(name) if self._is_folder else name
        self._model: TextEmbedding | None = None

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        """A unit vector for the start of each text. Blocks."""
        import numpy as np

        with _loading:
            if self._model is None:
                self._model = self._load()
        vectors = self._model.embed([scrub(text[:MAX_EMBEDDED_CHARS]) for text in texts])
        return [np.asarray(vector / np.linalg.norm(vector), np.float32) for vector in vectors]

    @cached_property
    def least_related(self) -> float:
        """The cosine below which two texts have nothing in common. Blocks at first.

        Unrelated texts score about 0 with some models and 0.7 with others, so this is measured.
        """
        vectors = self.embed(_UNRELATED)
        cosines = [float(a @ b) for n, a in enumerate(vectors) for b in vectors[:n]]
        usual = sum(cosines) / len(cosines)
        return usual + 0.28 * (1 - usual)

    def _load(self) -> "TextEmbedding":
        import onnxruntime
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from platformdirs import user_cache_dir

        onnxruntime.disable_telemetry_events()
        listed = {model["model"].lower() for model in TextEmbedding.list_supported_models()}
        if self.name.lower() not in listed:
            # fastembed asks for `dim` only to report it back.
            TextEmbedding.add_custom_model(
                self.name, PoolingType.MEAN, True, ModelSource(hf=self.name), dim=0
            )
        # fastembed's own default is a folder in the shared temp directory.
        cache = os.environ.get("FASTEMBED_CACHE_PATH") or user_cache_dir("callboard")
        folder = self.name if self._is_folder else None
        try:
            return TextEmbedding(self.name, cache, specific_model_path=folder)
        except Exception as error:  # The hub client and onnxruntime share no base class.
            raise InvalidInput(f"Cannot load the embedding model {self.name!r}: {error}") from error

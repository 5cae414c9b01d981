"""Any form of encoded observations as a ragged batch."""

from collections.abc import Mapping
from typing import Any

from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged
from entityspec.encoding.structure import Structure
from entityspec.spec.layout import mask_key
from entityspec.spec.spec import Spec


def is_padded(spec: Spec, given: Mapping[str, object]) -> bool:
    return any(mask_key(name) in given for name in spec.entities)


def unpadded(spec: Spec, given: Any) -> tuple[Batch, bool]:
    """An observation or a batch in the ragged form; and whether it was padded or flat."""
    if not isinstance(given, Mapping):
        return spec.compile().unflatten(given), True
    return (spec.compile().unpad(given), True) if is_padded(spec, given) else (given, False)  # type: ignore[return-value]


def as_batch(spec: Spec, given: Any) -> tuple[Batch, bool]:
    """An observation or a batch, ragged, padded or flat, as a ragged batch; and whether it is one observation."""
    given = unpadded(spec, given)[0]
    arrays, _, size = Structure(spec.layout).conform(given)
    batch: Batch = {}
    for key, array in arrays.items():
        if spec.layout.fields[key].entities:
            batch[key] = Ragged(array, [0, len(array)] if size is None else given[key].offsets)
        else:
            batch[key] = array[None] if size is None else array
    return batch, size is None

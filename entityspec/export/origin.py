"""What exported tables say about their dataset, so that an import needs no arguments."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import Space

from entityspec.errors import RecordingError, describe
from entityspec.recording import Dataset
from entityspec.recording.format import values
from entityspec.recording.format.spaces import rebuild
from entityspec.recording.reading.chunks import schema_of, valid_text
from entityspec.spec import Spec


class Origin(NamedTuple):
    """A space is None where it follows from the spec."""

    spec: Spec | None = None
    observation_space: Space[Any] | None = None
    action_space: Space[Any] | None = None
    env_id: str | None = None
    env_spec: dict[str, Any] | None = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[bytes, bytes]) -> Origin:
        try:
            spec = Spec.from_json(metadata[b"entity_spec"]) if b"entity_spec" in metadata else None
            rest = values.unpack(base64.b64decode(metadata[b"entityspec"])) if b"entityspec" in metadata else {}
            seen, taken = (rebuild(rest[key]) if key in rest else None for key in ("observation_space", "action_space"))
            return cls(spec, seen, taken, metadata.get(b"env_id", b"").decode() or None, rest.get("env_spec"))
        except values.MALFORMED as error:
            raise RecordingError(
                f"the tables' metadata cannot be read: {describe(error)} (export them again)"
            ) from None


def metadata_of(data: Dataset) -> dict[str, str]:
    """For each table. The spec and the env's id are text that anyone can read, and the rest is MessagePack."""
    schema, rest = schema_of(data), {"env_spec": data.env_spec}
    if schema.spec is None:
        rest["observation_space"] = schema.plain["observation_space"]  # type: ignore[assignment]
    if not schema.has_declared_actions:
        rest["action_space"] = schema.plain["action_space"]  # type: ignore[assignment]
    if schema.spec and schema.form != "ragged":
        rest["env_spec"] = None  # that env is padded, and the tables are not
    metadata = {"entityspec": base64.b64encode(values.ValuePacker()(rest, "the description")).decode()}
    if schema.spec:
        metadata["entity_spec"] = schema.spec.to_json()
    if data.env_id:
        metadata["env_id"] = valid_text(data.env_id)
    return metadata

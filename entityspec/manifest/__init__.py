"""A spec's encoding as data, with test cases, so that a game in any language can build the same arrays."""

from entityspec.manifest.cases import cases_of, raw_observation
from entityspec.manifest.description import manifest_of
from entityspec.manifest.files import read_manifest, write_manifest

__all__ = ["cases_of", "manifest_of", "raw_observation", "read_manifest", "write_manifest"]

"""Telling which keywords of an env may be credentials, which a recording must not keep."""

import re

import numpy as np

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_NAME = re.compile(
    r"\b(pass|pwd|pw|auth|authorization|bearer|cookies?|creds?|jwt)\b|token\b|pass(word|wd|phrase|code)|secret"
    r"|credential|(api|access|private|licen[cs]e|ssh) ?(key|token)"
)
# A name with its value in a text: an option, an assignment, a header, JSON, or the repr of a pair.
_NAME_IN_TEXT = re.compile(r"""(?<![\w-])(--[\w-]++|[\w-]++(?=[\\"']*+ ?[:=]))|[(\[]b?["']([\w-]++)["'],""")
_PASSWORD_IN_URL = re.compile(r"://[^/\s@]*+@|[?&][\w-]*?(key|sig(nature)?)=", re.IGNORECASE)
# "key" is also an object in many games, and a word for an entry of a dict, so there the value decides.
_RANDOM_TEXT = re.compile(r"(?=\D*\d)[\w+/=.-]{20,}")


def has_credentials(value: object) -> bool:
    """Whether anything in this plain data, at any depth, is named or written like a token or a password."""
    if isinstance(value, dict):
        return any(
            _is_secret(key, child) or has_credentials([key]) or has_credentials(child) for key, child in value.items()
        )
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OSU" and has_credentials(value.tolist())
    if isinstance(value, list | tuple) and len(value) == 2 and _is_secret(*value):  # as in a list of headers
        return True
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(has_credentials, value))
    if not (text := _text_of(value)):
        return False
    names = (each[1] or each[2] for each in _NAME_IN_TEXT.finditer(text))
    return any(_is_secret(name, None) for name in names) or _PASSWORD_IN_URL.search(text) is not None


def _is_secret(name: object, value: object) -> bool:
    words = " ".join(_WORDS.findall(_text_of(name))).lower()
    return bool(_SECRET_NAME.search(words) or (words.endswith("key") and _RANDOM_TEXT.fullmatch(_text_of(value))))


def _text_of(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes | bytearray) else value if isinstance(value, str) else ""

"""The bytes of a recording, as docs/file-format.md specifies them."""

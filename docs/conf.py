"""Sphinx's settings for `make docs`, which builds the manual and the API reference as one site."""

project = html_title = "entityspec"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
exclude_patterns = ["**/node_modules"]

myst_heading_anchors = 3  # the anchors that links between the pages use
default_role = "literal"  # docstrings mark code with single backticks

# A class shows the members that it inherits from our own bases, and none from these.
_OUTSIDE_BASES = (
    "object,tuple,int,BaseException,Sequence,Enum,Env,Wrapper,ObservationWrapper,VectorEnv,VectorWrapper,"
    "Module,BaseFeaturesExtractor,Environment,AECEnv,ParallelEnv,BaseWrapper,BaseParallelWrapper"
)
autodoc_default_options = {"members": True, "member-order": "bysource", "inherited-members": _OUTSIDE_BASES}
autodoc_preserve_defaults = True
add_module_names = False
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"


def _drop_field_alias(app, kind, name, value, options, lines):
    """A named tuple's field has a docstring from Python itself, which says nothing."""
    if lines and lines[0].startswith("Alias for field number"):
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", _drop_field_alias)

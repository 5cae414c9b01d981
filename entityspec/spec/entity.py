"""A type of entity: its features and how many of it there can be."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import frozen

from entityspec.errors import SpecError, show
from entityspec.spec.checks import MAX_COUNT, MAX_FEATURES, MAX_ROW_WIDTH, check_count, check_name
from entityspec.spec.classes import features_of
from entityspec.spec.declaration import declare_again
from entityspec.spec.features import FEATURE_KINDS, Scalar
from entityspec.spec.features.base import Feature


@frozen(init=False, repr=False)
class Entity:
    """Features in the order of their columns; a `str` is an unbounded `Scalar`.

    `max_count` caps the rows in one observation. Fixed shapes, and being a `Select`'s target, need it.
    """

    features: tuple[Feature, ...]
    max_count: int | None

    def __init__(self, *features: Feature | str, max_count: int | None = None) -> None:
        if len(features) > MAX_FEATURES:
            raise SpecError(f"{len(features):,} features: the limit is {MAX_FEATURES:,} (group some as a Vector)")
        by_name: dict[str, Feature] = {}
        for given in features:
            feature = Scalar(given) if isinstance(given, str) else given
            if not isinstance(feature, FEATURE_KINDS):
                is_class, kinds = isinstance(given, type), ", ".join(kind.__name__ for kind in FEATURE_KINDS)
                remedy = "for a class, use Entity.from_class" if is_class else "give each as an argument of its own"
                raise SpecError(f"feature {show(given)}: expected a name, or one of {kinds} ({remedy})")
            if check_name(feature.name, f"the name of {feature!r}") in by_name:
                raise SpecError(f"two features are named {feature.name!r} (rename one)")
            by_name[feature.name] = declare_again(feature, FEATURE_KINDS)
        for name, feature in by_name.items():
            if feature.has_presence_column and f"{name}?" in by_name:
                raise SpecError(f"the optional feature {name!r} needs the name {name + '?'!r} too (rename the other)")
        if max_count is not None:
            max_count = check_count(max_count, "max_count", MAX_COUNT)
        self.__attrs_init__(tuple(by_name.values()), max_count)
        if self.width > MAX_ROW_WIDTH:
            widest = max(self.features, key=lambda feature: feature.width)
            raise SpecError(
                f"a row of {self.width:,} columns, most of them {widest!r}: the limit "
                f'is {MAX_ROW_WIDTH:,} (use encoding="index" for many categories, or split the entity)'
            )

    @classmethod
    def from_class(cls, source: type, *, max_count: int | None = None, exclude: Iterable[str] = ()) -> Entity:
        """Derive an entity from an attrs class, a dataclass, a NamedTuple, a TypedDict or a pydantic model.

        `float` is a `Scalar`, `int` an integer one, `bool` a `Flag`, and an Enum or a `Literal` a `Categorical`.
        An `enum.Flag`, or a set of an Enum or a `Literal`, is `Tags`. `| None` adds the category None to a
        `Categorical`, and makes any other feature optional.
        A nested class gives features such as "pos.x". Defaults are kept, and so are bounds such as pydantic's `ge`.
        `Annotated[int, Categorical(categories=4)]` declares any feature, under the field's name.
        """
        return cls(*features_of(source, exclude), max_count=max_count)

    @property
    def width(self) -> int:
        """The number of columns in an encoded row."""
        return sum(feature.width + feature.has_presence_column for feature in self.features)

    def __repr__(self) -> str:
        cap = [] if self.max_count is None else [f"max_count={self.max_count}"]
        return f"Entity({', '.join([*map(repr, self.features), *cap])})"

"""The tags and keys under which the IR is stored. They never change, whatever the code's names."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class StoredClass(NamedTuple):
    tag: str
    cls: Any
    fields: Mapping[str, str]
    """The name of the field behind each key."""


BY_TAG: dict[str, StoredClass] = {}
BY_CLASS: dict[type, StoredClass] = {}


def stored_as(tag: str, keys: str, /, **renamed: str) -> Callable[[Class], Class]:
    """For a dataclass. `keys` are words, one for each field. `key="field"` where the two differ."""

    def register(cls: Class) -> Class:
        fields = {key: renamed.get(key, key) for key in keys.split()}
        own = [field.name for field in dataclasses.fields(cls) if field.init]
        if sorted(fields.values()) != sorted(own):
            raise TypeError(f"{cls.__name__} has the fields {own}, but stores {fields}")
        if tag in BY_TAG:
            raise TypeError(f"the tag {tag} is taken by {BY_TAG[tag].cls.__name__}")
        BY_TAG[tag] = BY_CLASS[cls] = StoredClass(tag, cls, fields)
        return cls

    return register

"""Reads the types in a tool's JSON Schema, through `$ref` and unions. It validates nothing, and fetches nothing."""

from collections.abc import Iterable, Iterator
from typing import Any, Final
from urllib.parse import unquote

from a2a_wire.documents import Document

_MOST_BRANCHES: Final = 200
_TYPE_OF_VALUE: Final = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


class ValueSchema:
    """All that a schema says of one value: its own keywords, and those of each schema that it refers to or combines."""

    def __init__(self, root: Document, schemas: Iterable[object] | None = None) -> None:
        self._root = root
        self._branches: list[Document] = []
        waiting, seen = [root] if schemas is None else list(schemas)[::-1], set()
        while waiting and len(self._branches) < _MOST_BRANCHES:
            if isinstance(schema := waiting.pop(), dict) and id(schema) not in seen:
                seen.add(id(schema))
                self._branches.append(schema)
                inner = [each for key in ("allOf", "anyOf", "oneOf") for each in _listed(schema.get(key))]
                waiting += [self._follow(schema.get("$ref")), *inner, schema.get("then"), schema.get("else")][::-1]

    @property
    def types(self) -> list[str]:
        """Empty if the schema names none."""
        found: list[object] = []
        for branch in self._branches:
            values = [branch["const"]] if "const" in branch else _listed(branch.get("enum"))
            found += _listed(branch.get("type")) or [_TYPE_OF_VALUE.get(type(value)) for value in values]
        return list(dict.fromkeys(name for name in found if isinstance(name, str)))

    @property
    def sole_type(self) -> str | None:
        """The one type that it allows beside null, if there is but one."""
        types = [name for name in self.types if name != "null"]
        return types[0] if len(types) == 1 else None

    def field(self, name: str) -> "ValueSchema":
        """A server's patterns are never run, so a field that is not declared may fit any of them."""

        def schemas(branch: Document) -> list[object]:
            if name in (declared := _table(branch.get("properties"))):
                return [declared[name]]
            return [*_table(branch.get("patternProperties")).values(), branch.get("additionalProperties")]

        return ValueSchema(self._root, [schema for branch in self._branches for schema in schemas(branch)])

    def with_integers(self, value: Any) -> Any:
        """The official A2A clients send 2 as 2.0. Where the schema allows an integer, it becomes one again."""
        if isinstance(value, dict) and self._branches:
            return {name: self.field(name).with_integers(inner) for name, inner in value.items()}
        if isinstance(value, list) and self._branches:
            return [schema.with_integers(inner) for inner, schema in zip(value, self._items(), strict=False)]
        return int(value) if isinstance(value, float) and value.is_integer() and "integer" in self.types else value

    def _items(self) -> Iterator["ValueSchema"]:
        """One for each place in an array, without end. Before 2020-12, a tuple's places were a list under `items`."""
        arrays = [
            (each["items"], each.get("additionalItems"))
            if isinstance(each.get("items"), list)
            else (_listed(each.get("prefixItems")), each.get("items"))
            for each in self._branches
        ]
        for place in range(max(len(first) for first, _ in arrays)):
            yield ValueSchema(self._root, [first[place] if place < len(first) else rest for first, rest in arrays])
        others = ValueSchema(self._root, [rest for _, rest in arrays])
        while True:
            yield others

    def _follow(self, reference: object) -> object:
        """Only a JSON pointer into the same document."""
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        found: object = self._root
        for step in unquote(reference).split("/")[1:]:
            steps = {str(place): each for place, each in enumerate(found)} if isinstance(found, list) else _table(found)
            found = steps.get(step.replace("~1", "/").replace("~0", "~"))
        return found


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _table(value: object) -> Document:
    return value if isinstance(value, dict) else {}

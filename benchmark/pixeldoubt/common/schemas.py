"""What people type, checked by pydantic against a declared type, with errors that name the fix."""

import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, model_validator

from pixeldoubt.common.yaml_files import Unquoted, is_null, parse_yaml, typed
from pixeldoubt.errors import UserError, look_up, unknown_name_error

T = TypeVar("T")
Listed = Annotated[list[T], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])]
"""A list, or one value that stands for a list of itself."""

_CONFIG = ConfigDict(coerce_numbers_to_str=True)
_EXPECTED = {
    "int": "a whole number",
    "float": "a number such as 1000 or 25.5",
    "bool": "true or false",
    "string": "text, in quotes",
    "list": "a list, as in [a, b]",
    "tuple": "a list, as in [a, b]",
    "greater": "a positive number",
    "finite": "a finite number",
    "dict": "`key: value` entries",
    "dataclass": "`key: value` entries",
}


class Schema:
    """The base of a dataclass that refuses other keys, and takes an empty one as left out."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls: Any, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if is_null(given) else given
        known = {field.name: field.type for field in fields(cls)}
        return {
            key: value
            for key, value in given.items()
            if (look_up("key", str(key), known) is str and value) or not is_null(value)
        }


def parse(kind: Callable[..., T], given: Any, name: str = "", origin: str = "") -> T:
    """`name` is that of the whole value in a message, and `origin` follows it there."""
    try:
        return _adapter(kind).validate_python([given])[0]
    except ValidationError as error:
        found = error.errors()[0]
    steps = (str(x) for x in (name, *found["loc"][1:]) if isinstance(x, str) and "[" not in x)
    place = (".".join(filter(None, steps)) or "It") + origin
    if cause := found.get("ctx", {}).get("error"):
        raise UserError(str(cause))
    if found["type"] == "missing":
        lacks = "has too few values" if isinstance(found["loc"][-1], int) else "is missing"
        raise UserError(f"{place} {lacks}. Add what it lacks.")
    if found["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", found["ctx"]["expected"])
        raise unknown_name_error(f"value of {place}", str(found["input"]), choices)
    expected = _EXPECTED.get(found["type"].partition("_")[0])
    fix = f"Give {expected}" if expected else found["msg"].replace("Input should be", "Give")
    raise UserError(f"{place} cannot be {found['input']!r}. {fix}.")


def parse_flag(kind: Any, given: Any, name: str, origin: str = "") -> Any:
    """One value. Text is as on the command line, where only a list or a mapping is YAML."""
    kinds = {get_origin(x) or x for x in (kind, *get_args(kind))}
    if isinstance(given, str) and NoneType in kinds and is_null(Unquoted(given)):
        return None
    if isinstance(given, str) and kinds & {list, tuple, dict}:
        given = parse_yaml(given, name + origin)
    return parse(kind, typed(given) if dict in kinds else given, name, origin)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind], config=_CONFIG)  # a bare dataclass would take no config

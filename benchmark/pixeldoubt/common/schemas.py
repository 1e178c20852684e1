"""Checking what a user typed against a declared type, with pydantic and plain error messages."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, model_validator

from pixeldoubt.common.yaml_files import Unquoted, is_null, parse_yaml, with_yaml_types
from pixeldoubt.errors import UserError, look_up, unknown_name_error

T = TypeVar("T")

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
"""What to ask for, by the first word of pydantic's type of error, such as `int_parsing`."""


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Listed = Annotated[list[T], BeforeValidator(_as_list)]
"""A list that may also be given as its single item."""


class Schema:
    """The base of a dataclass that refuses unknown keys, and takes a null value as left out."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls: Any, given: Any) -> Any:
        if is_null(given):
            return {}
        if not isinstance(given, dict):
            return given  # pydantic refuses it, unless it is an instance already.
        field_types = {field.name: field.type for field in fields(cls)}
        entries = {}
        for key, value in given.items():
            field_type = look_up("key", str(key), field_types)
            is_text = field_type is str and bool(value)  # A name may be the word "null".
            if is_text or not is_null(value):
                entries[key] = value
        return entries


def parse(kind: Callable[..., T], given: Any, name: str = "", origin: str = "") -> T:
    """Return `given` as a value of the type `kind`, or raise a `UserError` that names the fix.

    Args:
        name: What a message calls the whole value, such as "train.steps".
        origin: Words that follow the name in a message, such as " in mine.yaml".
    """
    try:
        return _list_adapter(kind).validate_python([given])[0]
    except ValidationError as error:
        problem = error.errors()[0]
    raise _user_error(problem, place=_dotted_name(name, problem["loc"]) + origin)


def parse_flag(kind: Any, given: Any, name: str, origin: str = "") -> Any:
    """Return a value as `parse` does, but read text as it is written on the command line.

    There, only a list or a mapping is YAML, and `null` means None where the type allows it.
    """
    # For `list[int] | None`, these include `list` and `NoneType`.
    allowed_types = {get_origin(part) or part for part in (kind, *get_args(kind))}
    if isinstance(given, str):
        if NoneType in allowed_types and is_null(Unquoted(given)):
            return None
        if allowed_types & {list, tuple, dict}:
            given = parse_yaml(given, name + origin)
    if dict in allowed_types:
        given = with_yaml_types(given)
    return parse(kind, given, name, origin)


@cache
def _list_adapter(kind: Any) -> TypeAdapter[Any]:
    """Return a validator of `list[kind]`. pydantic takes no config for a bare dataclass."""
    return TypeAdapter(list[kind], config=ConfigDict(coerce_numbers_to_str=True))


def _dotted_name(name: str, location: tuple[int | str, ...]) -> str:
    """Return the keys that lead to a bad value, such as `splits.train.images`.

    pydantic's location also holds list indices, and the members of unions, such as `list[str]`.
    """
    keys = [step for step in (name, *location) if isinstance(step, str) and "[" not in step]
    dotted = ".".join(key for key in keys if key)
    return dotted or "The value"


def _user_error(problem: Mapping[str, Any], place: str) -> UserError:
    """Return one of pydantic's errors in plain words."""
    context = problem.get("ctx", {})
    if "error" in context:  # One of our own checks raised it, and it is in plain words already.
        return UserError(str(context["error"]))

    if problem["type"] == "missing":
        is_in_tuple = isinstance(problem["loc"][-1], int)
        cause = "has too few values" if is_in_tuple else "is missing"
        return UserError(f"{place} {cause}. Add what it lacks.")

    if problem["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", context["expected"])
        return unknown_name_error(f"value of {place}", str(problem["input"]), choices)

    expected = _EXPECTED.get(problem["type"].partition("_")[0])
    fix = f"Give {expected}" if expected else problem["msg"].replace("Input should be", "Give")
    return UserError(f"{place} cannot be {problem['input']!r}. {fix}.")

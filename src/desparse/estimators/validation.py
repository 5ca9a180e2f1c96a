"""Validation of an estimator's parameters against their declarations."""

from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Union

lazy from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from desparse.exceptions import ParameterError
from desparse.parameters import ESTIMATOR_SPECS, NumberRange


def validate_parameters(estimator: Any, for_cli: bool = False) -> None:
    """Raise `ParameterError` for the first invalid parameter. `for_cli` lists values as the command does."""
    declarations = ESTIMATOR_SPECS[estimator.model_name].parameters
    for name, value in estimator.get_params().items():
        if name not in declarations:
            continue
        allowed = tuple(estimator.methods if name == "method" else declarations[name].values)
        # Declared constants, such as most defaults, need no import of pydantic.
        if not allowed or any(value is choice for choice in allowed):
            continue
        try:
            _build_adapter(allowed).validate_python(value, strict=True)
        except ValidationError:
            choices = ", ".join(declarations[name].format_value(choice, for_cli) for choice in allowed)
            raise ParameterError(f"`{name}={value!r}` is not allowed. Use one of: {choices}.") from None


@cache
def _build_adapter(allowed: tuple[Any, ...]) -> TypeAdapter:
    union: Any = Union[*map(_build_type, allowed)]
    return TypeAdapter(Annotated[union, BeforeValidator(_convert_scalar)])


def _build_type(choice: Any) -> Any:
    if isinstance(choice, NumberRange):
        return Annotated[choice.type, Field(ge=choice.ge, gt=choice.gt, le=choice.le, lt=choice.lt)]
    # Literal[True] would also accept 1.
    return bool if isinstance(choice, bool) else Literal[choice]


def _convert_scalar(value: Any) -> Any:
    """Convert NumPy numbers, and reject arrays and other objects that pydantic would read as floats."""
    if isinstance(value, bool | str | None):
        return value
    if not isinstance(value, Real):
        raise ValueError("not a scalar")
    return int(value) if isinstance(value, Integral) else float(value)

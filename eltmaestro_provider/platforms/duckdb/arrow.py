"""The types in which DuckDB stores Arrow's columns."""

from __future__ import annotations

import pyarrow as pa

from eltmaestro_provider.errors import EltError

_MAX_DIGITS = 38
_FAST_DIGITS = 18
_SPARE_SCALE = 6
_SPARE_WHOLE_DIGITS = 3


def stored_column(field: pa.Field, quoted: str) -> str:
    """A select-list item that keeps every value of the column."""
    if pa.types.is_null(field.type):
        return f"CAST({quoted} AS VARCHAR) AS {quoted}"
    if pa.types.is_decimal(field.type):
        return f"CAST({quoted} AS {_roomy_decimal(field)}) AS {quoted}"
    return quoted


def _roomy_decimal(field: pa.Field) -> str:
    """The first file's digits are no limit on the next file's, so a new column gets room to grow."""
    whole, scale = field.type.precision - field.type.scale, field.type.scale
    if field.type.precision > _MAX_DIGITS:
        raise EltError(
            f"column {field.name} needs {field.type.precision} digits, and DuckDB keeps {_MAX_DIGITS}",
            f'load it as text with <column name="{field.name}" type="text"/>',
        )
    scale = max(scale, min(_SPARE_SCALE, _MAX_DIGITS - whole - _SPARE_WHOLE_DIGITS))
    digits = _FAST_DIGITS if whole + _SPARE_WHOLE_DIGITS + scale <= _FAST_DIGITS else _MAX_DIGITS
    return f"DECIMAL({digits}, {scale})"

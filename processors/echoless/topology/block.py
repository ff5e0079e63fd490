"""What every mapping in the topology file has in common."""

from pydantic import BaseModel, ConfigDict


class Block(BaseModel):
    """A mapping in the file. Unknown keys are mistakes."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

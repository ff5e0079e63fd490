"""Write the JSON Schemas in this folder from the models: `make schemas`."""

import json
import re
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import is_typeddict

from echoless import messages
from echoless.topology.model import TopologyFile

FOLDER = Path(__file__).parent


class Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False  # It would only repeat the key.


def message_schema(shape):
    # A TypedDict takes its settings from what contains it.
    adapter = TypeAdapter(list[shape], config=ConfigDict(use_attribute_docstrings=True))
    definitions = adapter.json_schema(schema_generator=Generator)["$defs"]
    schema = definitions.pop(shape.__name__)
    for base in filter(is_typeddict, shape.__orig_bases__):  # pydantic reads no inherited docstrings.
        inherited = message_schema(base)["properties"]
        schema["properties"] = {name: inherited.get(name, {}) | own for name, own in schema["properties"].items()}
    return schema | ({"$defs": definitions} if definitions else {})


def render():
    """The text of every schema, by file name. `DeadLetterMessage` gives `dead-letter.schema.json`."""
    schemas = {"topology": TopologyFile.model_json_schema(schema_generator=Generator)}
    for name, shape in vars(messages).items():
        if is_typeddict(shape) and name.endswith("Message"):
            schemas["-".join(re.findall("[A-Z][a-z]*", name)[:-1]).lower()] = message_schema(shape)
    return {
        f"{name}.schema.json": json.dumps({"$schema": Generator.schema_dialect} | schema, indent=2) + "\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    texts = render()
    for path in FOLDER.glob("*.schema.json"):
        if path.name not in texts:
            path.unlink()
    for file_name, text in texts.items():
        (FOLDER / file_name).write_text(text, encoding="utf-8")

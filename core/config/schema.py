"""A JSON Schema of the config, for editors. It allows each spelling that the model takes."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from shardmill.config.model import Config

Schema = dict[str, Any]
_SWITCH: Schema = {"enum": [True, False, "true", "false", "yes", "no", "on", "off"]}
_TEXT: Schema = {"type": "string"}
_RANGES: Schema = {"type": "array", "items": {"$ref": "#/$defs/Range"}}
# The shorter ways to write a section or a key.
_SHORTHANDS: dict[str, Schema] = {
    "Config.imports": _TEXT,
    "Config.preprocess": {"type": "array", "items": _TEXT},
    "Missing": {"enum": ["keep", "fail", "drop"]},
    "Missing.drop": {"const": True},
    "Patches.wrap": _TEXT,
    "Shuffle": _SWITCH,
    "Split": _RANGES,
    "Statistics": _SWITCH,
    "Statistics.per": _TEXT,
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        return inner | {"default": default} if isinstance(default, str | int) else inner

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def tagged_union_schema(self, schema: Any) -> Schema:
        return {"anyOf": [self.generate_inner(each) for each in schema["choices"].values()]}


def json_schema() -> Schema:
    """It checks names and types. What depends on other keys or on the source is left to `plan`."""
    root = Config.model_json_schema(schema_generator=_Generator)
    sections = {name: _section(name, each) for name, each in root.pop("$defs").items()}
    # Splits may name all the files.
    root["required"].remove("source")
    about = {"$schema": _Generator.schema_dialect, "title": "shardmill config"}
    return about | _section("Config", root) | {"$defs": sections}


def _section(name: str, schema: Schema) -> Schema:
    required, properties = schema.get("required", []), {}
    for key, own in schema["properties"].items():
        about = {"description": own.pop("description")}
        about |= {"default": own.pop("default")} if "default" in own else {}
        others = [_SHORTHANDS.get(f"{name}.{key}"), key not in required and {"type": "null"}]
        properties[key] = about | _any_of(own, *filter(None, others))
    mapping = {"type": "object", "properties": properties, "additionalProperties": False}
    mapping |= {"required": required} if required else {}
    others = [_SHORTHANDS.get(name), name == "Split" and {"type": "null"}]
    return _any_of(mapping, *filter(None, others))


def _any_of(first: Schema, *others: Any) -> Schema:
    return {"anyOf": [*first.get("anyOf", [first]), *others]} if others else first

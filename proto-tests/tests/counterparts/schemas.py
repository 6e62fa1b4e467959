"""Validates a log against the Event schema of an OpenRPC document, and sees that a wrong event fails."""

import json
import sys
from pathlib import Path

from jsonschema import Draft7Validator

document, log = (json.loads(Path(path).read_text(encoding="utf-8")) for path in sys.argv[1:])
for schema in document["components"]["schemas"].values():
    Draft7Validator.check_schema(schema)
validator = Draft7Validator(
    {"allOf": [{"$ref": "#/components/schemas/Event"}], "components": document["components"]}
)
for event in log:
    validator.validate(event)
assert not validator.is_valid({**log[0], "data": {}})
print(len(log), "valid")

"""Turn an abstract action ("run this command") into a call of whatever tool a request offers."""

import shlex

from mock_wire import Json

# Known names, best first. Compared in lower case with `_` and `-` removed.
NAMES = {
    "shell": [
        "bash",
        "shell",
        "execcommand",
        "shellcommand",
        "runcommand",
        "runshellcommand",
        "execute",
        "executecommand",
        "exec",
        "run",
        "terminal",
    ],
    "read": ["read", "readfile", "view", "viewfile", "cat"],
}
# Fallback: a tool whose name merely contains one of these.
HINTS = {"shell": ["bash", "shell", "exec", "command"], "read": ["read"]}
# The argument that carries the command or the path, best first.
ARGUMENTS = {
    "shell": ["command", "cmd", "argv", "script"],
    "read": ["file_path", "filePath", "path", "file", "filename"],
}
FILLERS: Json = {
    "string": "benchmark step",
    "integer": 10000,
    "number": 10000,
    "boolean": False,
    "array": [],
    "object": {},
}


def offered_tools(request: Json) -> dict[str, Json]:
    """Return {name: JSON schema} for the function tools of a request in any of the three APIs."""
    found = {}
    for tool in request.get("tools") or []:
        tool = tool.get("function", tool)
        schema = tool.get("input_schema") or tool.get("parameters")
        if tool.get("name") and schema:
            found[tool["name"]] = schema
    return found


def resolve(action: Json, tools: dict[str, Json]) -> tuple[str, Json] | None:
    """Return (tool name, arguments) for an action, or None if no offered tool can do it.

    An action is {"shell": COMMAND}, {"read": PATH}, or literally {"name": N, "args": {...}}.
    """
    if "name" in action:
        return action["name"], action.get("args", {})
    kind = "shell" if "shell" in action else "read"
    for name in _candidates(kind, tools):
        properties = tools[name].get("properties", {})
        key = next((k for k in ARGUMENTS[kind] if k in properties), None)
        if key is None:
            continue
        value = action[kind]
        if _type_of(properties[key]) == "array":
            value = ["bash", "-c", value] if kind == "shell" else [value]
        args = {k: _filler(properties.get(k, {})) for k in tools[name].get("required", [])}
        return name, {**args, key: value}
    if kind == "read":  # Some harnesses (Codex) have no read tool and use the shell.
        return resolve({"shell": shlex.join(["cat", action["read"]])}, tools)
    return None


def _candidates(kind: str, tools: dict[str, Json]) -> list[str]:
    plain = {name.lower().replace("_", "").replace("-", ""): name for name in tools}
    exact = [plain[n] for n in NAMES[kind] if n in plain]
    return exact + [name for p, name in plain.items() if any(h in p for h in HINTS[kind])]


def _type_of(schema: Json) -> str:
    kind = schema.get("type", "string")
    return str(kind[0] if isinstance(kind, list) else kind)


def _filler(schema: Json) -> object:
    """A harmless value for a required argument that the script does not care about."""
    if "default" in schema:
        return schema["default"]
    if schema.get("enum"):
        return schema["enum"][0]
    return FILLERS.get(_type_of(schema))

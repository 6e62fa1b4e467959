"""What the mock's request log says about a harness."""

import json
from itertools import pairwise
from statistics import median

from mock_model import Request
from mock_wire import Json


def step_overhead(requests: list[Request]) -> dict[str, float]:
    """Milliseconds from the end of one response to the arrival of the next request."""
    gaps = [1000 * (b.arrived - a.finished) for a, b in pairwise(requests)]
    if not gaps:
        return {}
    return {
        "step_ms": median(gaps),
        "step_p95_ms": sorted(gaps)[int(0.95 * (len(gaps) - 1))],
        "step_first50_ms": median(gaps[:50]),
        "step_last50_ms": median(gaps[-50:]),
    }


def request_size(request: Request) -> Json:
    """Size of a first request. Tokens are bytes / 4: a rough guide, not a tokenizer's count."""
    payload = json.loads(request.body)
    tools = payload.get("tools", [])
    return {
        "api": request.api,
        "request_bytes": len(request.body),
        "request_tokens": len(request.body) // 4,
        "tools": len(tools),
        "tools_bytes": len(_compact(tools).encode()),
    }


def prefix_stability(requests: list[Request]) -> Json:
    """How many requests only append to the one before, as a prompt cache needs."""
    breaks = []
    previous: dict[str, str] = {}
    for request in requests:
        current = _segments(json.loads(request.body))
        if changed := [name for name, text in previous.items() if current.get(name) != text]:
            breaks.append(f"step {request.step}: {changed[0]}")
        previous = current
    return {"prefix_breaks": len(breaks), "prefix_first_breaks": breaks[:5]}


def _segments(payload: Json) -> dict[str, str]:
    """The prompt's parts in the order a provider caches them, each serialised in its key order."""
    parts = {"tools": payload.get("tools"), "system": payload.get("system") or payload.get("instructions")}
    for i, message in enumerate(payload.get("messages") or payload.get("input") or []):
        parts[f"message {i}"] = message
    return {name: _compact(_without_cache_marks(part)) for name, part in parts.items()}


def _without_cache_marks(value: object) -> object:
    """Cache breakpoints move by design, and a lone text block means the same as a string."""
    if isinstance(value, dict):
        return {k: _without_cache_marks(v) for k, v in value.items() if k != "cache_control"}
    if isinstance(value, list):
        items = [_without_cache_marks(v) for v in value]
        if len(items) == 1 and isinstance(items[0], dict) and set(items[0]) == {"type", "text"}:
            return items[0]["text"]
        return items
    return value


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

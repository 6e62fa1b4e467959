"""Encode one model reply for Anthropic Messages, OpenAI Chat Completions or OpenAI Responses.

Each API has `whole(reply)`, the non-streaming body, and `events(reply)`, a list of SSE events.
"""

import json
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

# Usage is small and constant on purpose, so that it never triggers a harness's compaction.
TOKENS_IN, TOKENS_OUT = 1000, 10
CREATED = 1700000000
_SLOT = "@@delta@@"


@dataclass
class Reply:
    number: int  # Makes ids unique.
    model: str
    deltas: list[str]  # Pieces of text.
    calls: list[tuple[str, Json]]  # (tool name, arguments)

    @property
    def text(self) -> str:
        return "".join(self.deltas)

    def numbered_calls(self, prefix: str) -> list[tuple[str, str, Json]]:
        return [(f"{prefix}_{self.number:06}_{i}", name, args) for i, (name, args) in enumerate(self.calls)]


def _data(payload: Json) -> str:
    return f"data: {json.dumps(payload, separators=(',', ':'))}\n\n"


def _event(kind: str, **payload: object) -> str:
    return f"event: {kind}\n" + _data({"type": kind, **payload})


def _per_delta(template: str, deltas: list[str]) -> list[str]:
    """Fill a pre-encoded event once per delta: far cheaper than encoding 50,000 objects."""
    head, tail = template.split(json.dumps(_SLOT))
    return [head + json.dumps(delta) + tail for delta in deltas]


class Anthropic:
    name = "anthropic"

    @staticmethod
    def whole(reply: Reply) -> Json:
        content: list[Json] = [{"type": "text", "text": reply.text}] if reply.deltas else []
        content += [
            {"type": "tool_use", "id": id_, "name": name, "input": args}
            for id_, name, args in reply.numbered_calls("toolu")
        ]
        return {
            "id": f"msg_{reply.number:06}",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": content,
            "stop_sequence": None,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
        }

    @classmethod
    def events(cls, reply: Reply) -> list[str]:
        message = cls.whole(reply)
        out = [_event("message_start", message={**message, "content": [], "stop_reason": None})]
        for i, block in enumerate(message["content"]):
            is_text = block["type"] == "text"
            empty = {**block, "text": ""} if is_text else {**block, "input": {}}
            out.append(_event("content_block_start", index=i, content_block=empty))
            if is_text:
                delta = {"type": "text_delta", "text": _SLOT}
                out += _per_delta(_event("content_block_delta", index=i, delta=delta), reply.deltas)
            else:
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                out.append(_event("content_block_delta", index=i, delta=delta))
            out.append(_event("content_block_stop", index=i))
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        return out + [
            _event("message_delta", delta=stop, usage={"output_tokens": TOKENS_OUT}),
            _event("message_stop"),
        ]


class Chat:
    name = "chat"

    @staticmethod
    def whole(reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [
                {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
                for id_, name, args in reply.numbered_calls("call")
            ]
        finish = "tool_calls" if reply.calls else "stop"
        return {
            "id": f"chatcmpl-{reply.number:06}",
            "object": "chat.completion",
            "created": CREATED,
            "model": reply.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": TOKENS_IN,
                "completion_tokens": TOKENS_OUT,
                "total_tokens": TOKENS_IN + TOKENS_OUT,
            },
        }

    @classmethod
    def events(cls, reply: Reply) -> list[str]:
        whole = cls.whole(reply)
        choice = whole["choices"][0]
        base = {
            "id": whole["id"],
            "object": "chat.completion.chunk",
            "created": CREATED,
            "model": reply.model,
        }

        def chunk(delta: Json, finish: str | None = None) -> str:
            return _data({**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        out = [chunk({"role": "assistant", "content": ""})]
        out += _per_delta(chunk({"content": _SLOT}), reply.deltas)
        out += [
            chunk({"tool_calls": [{"index": i, **call}]})
            for i, call in enumerate(choice["message"].get("tool_calls", []))
        ]
        return out + [
            chunk({}, choice["finish_reason"]),
            _data({**base, "choices": [], "usage": whole["usage"]}),
            "data: [DONE]\n\n",
        ]


class Responses:
    name = "responses"

    @staticmethod
    def whole(reply: Reply) -> Json:
        output: list[Json] = []
        if reply.deltas:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            output.append(
                {
                    "type": "message",
                    "id": f"msg_{reply.number:06}",
                    "role": "assistant",
                    "status": "completed",
                    "content": [part],
                }
            )
        output += [
            {
                "type": "function_call",
                "id": f"fc_{id_}",
                "call_id": id_,
                "name": name,
                "arguments": json.dumps(args),
                "status": "completed",
            }
            for id_, name, args in reply.numbered_calls("call")
        ]
        return {
            "id": f"resp_{reply.number:06}",
            "object": "response",
            "created_at": CREATED,
            "model": reply.model,
            "status": "completed",
            "output": output,
            "usage": {
                "input_tokens": TOKENS_IN,
                "output_tokens": TOKENS_OUT,
                "total_tokens": TOKENS_IN + TOKENS_OUT,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    @classmethod
    def events(cls, reply: Reply) -> list[str]:
        response = cls.whole(reply)
        opening: Json = {**response, "status": "in_progress", "output": [], "usage": None}
        out = [_event("response.created", response=opening)]
        for i, item in enumerate(response["output"]):
            at = {"item_id": item["id"], "output_index": i}
            is_text = item["type"] == "message"
            empty = {**item, "status": "in_progress", **({"content": []} if is_text else {"arguments": ""})}
            out.append(_event("response.output_item.added", output_index=i, item=empty))
            if is_text:
                part, at = item["content"][0], {**at, "content_index": 0}
                out.append(_event("response.content_part.added", **at, part={**part, "text": ""}))
                out += _per_delta(_event("response.output_text.delta", **at, delta=_SLOT), reply.deltas)
                out.append(_event("response.output_text.done", **at, text=part["text"]))
                out.append(_event("response.content_part.done", **at, part=part))
            else:
                args = item["arguments"]
                out.append(_event("response.function_call_arguments.delta", **at, delta=args))
                out.append(_event("response.function_call_arguments.done", **at, arguments=args))
            out.append(_event("response.output_item.done", output_index=i, item=item))
        return out + [_event("response.completed", response=response)]


def api_for(path: str) -> type[Anthropic | Chat | Responses] | None:
    """The API that a URL path belongs to, or None."""
    apis: dict[str, type[Anthropic | Chat | Responses]] = {
        "/messages": Anthropic,
        "/chat/completions": Chat,
        "/responses": Responses,
    }
    return next((api for suffix, api in apis.items() if path.endswith(suffix)), None)

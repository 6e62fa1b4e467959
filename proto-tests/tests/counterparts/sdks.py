"""Reads one reply through each provider's own SDK, with its strict validation on, and prints what it got."""

import json
import sys

import anthropic
import openai
from google import genai

url, key = sys.argv[1:]


def report(text, calls, tokens):
    print(json.dumps({"text": text, "calls": calls, "outputTokens": tokens}))


chat = openai.OpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True).chat.completions
messages = [{"role": "user", "content": "Go"}]
with chat.stream(model="scripted", messages=messages, stream_options={"include_usage": True}) as stream:
    reply = stream.get_final_completion()
    message = reply.choices[0].message
    calls = [[call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls]
    report(message.content, calls, reply.usage.completion_tokens)

client = anthropic.Anthropic(base_url=url, api_key=key, _strict_response_validation=True)
messages = [{"role": "user", "content": [{"type": "text", "text": "Go"}]}]
with client.messages.stream(model="scripted", max_tokens=100, messages=messages) as stream:
    reply = stream.get_final_message()
    thinking, text, *calls = reply.content
    assert thinking.signature
    report(text.text, [[call.name, call.input] for call in calls], reply.usage.output_tokens)

responses = openai.OpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True).responses
with responses.stream(model="scripted-2", input=[{"role": "user", "content": "Go"}], store=False) as stream:
    reply = stream.get_final_response()
    reasoning, _, *calls = reply.output
    assert reasoning.encrypted_content
    calls = [[call.name, json.loads(call.arguments)] for call in calls]
    report(reply.output_text, calls, reply.usage.output_tokens)

client = genai.Client(api_key=key, http_options={"base_url": url, "api_version": "v1beta"})
chunks = list(client.models.generate_content_stream(model="scripted-3", contents="Go"))
parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
calls = [part for part in parts if part.function_call]
assert calls[0].thought_signature and chunks[-1].candidates[0].finish_reason == "STOP"
report(
    "".join(part.text for part in parts if part.text and not part.thought),
    [[part.function_call.name, part.function_call.args] for part in calls],
    chunks[-1].usage_metadata.candidates_token_count + chunks[-1].usage_metadata.thoughts_token_count,
)

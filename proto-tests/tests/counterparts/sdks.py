"""Reads one reply through each provider's own SDK, with its strict validation on, and prints what it got."""

import json
import sys

import anthropic
import openai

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

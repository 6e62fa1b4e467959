"""Run one turn over the daemon's socket, asking on the terminal about each approval.

Usage: python3 client.py PROMPT
"""

import json
import os
import socket
import subprocess
import sys
from typing import Any


def connect() -> socket.socket:
    """Start the daemon if need be, and connect to it."""
    subprocess.run(["coder", "daemon", "start"], check=True, stdout=subprocess.DEVNULL)
    status = json.loads(subprocess.check_output(["coder", "daemon", "status", "--json"]))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(status["socket"])
    return connection


def main(prompt: str) -> int:
    stream = connect().makefile("rw", encoding="utf-8")

    def send(method: str, **params: object) -> None:
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(request), file=stream, flush=True)

    send("session/create", cwd=os.getcwd(), env=dict(os.environ))
    for line in stream:
        message: dict[str, Any] = json.loads(line)
        if "error" in message:
            sys.exit(message["error"]["message"])
        if message.get("id") == "session/create":
            session = message["result"]["sessionId"]
            send("session/attach", sessionId=session)
            send("turn/submit", sessionId=session, input=[{"type": "text", "text": prompt}])
        # repr() keeps a model's control characters from reaching the terminal.
        match message.get("params", {}).get("result"):
            case {"type": "message.completed", "data": {"role": "assistant", "text": text}} if text:
                print(repr(text))
            case {"type": "approval.requested", "data": asked}:
                answer = input(f"Allow {asked['name']} {asked['title']!r}? [y/N] ")
                decision = "allow" if answer == "y" else "deny"
                send("approval/resolve", approvalId=asked["approvalId"], decision=decision)
            case {"type": "question.asked", "data": asked}:
                answers = [[input(f"{question['text']!r} ")] for question in asked["questions"]]
                send("question/answer", questionId=asked["questionId"], answers=answers)
            case {"type": "turn.ended", "data": ended}:
                return 0 if ended["state"] == "completed" else 1
    sys.exit("the daemon closed the connection")


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))

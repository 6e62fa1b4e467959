"""The interpreter behind the `python` tool.

Each line of its input is a JSON array: a mark and some code. The mark is printed, with `ok` or `error`, once
the code has run. An empty line interrupts the code, and the end of the input ends the process.
"""

import ast
import json
import linecache
import os
import queue
import signal
import sys
import threading
import traceback

IDLE_SECONDS = 3600


def listen(descriptor: int, orders: "queue.Queue[bytes]") -> None:
    for line in os.fdopen(descriptor, "rb"):
        if line.strip():
            orders.put(line)
        else:
            os.kill(os.getpid(), signal.SIGINT)
    os._exit(0)


def run(code: str, name: str, variables: "dict[str, object]") -> None:
    """Runs code, and prints the value of its last statement if that is an expression."""
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    module = ast.parse(code, name)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, name, "exec"), variables)
    if isinstance(last, ast.Expr):
        sys.displayhook(eval(compile(ast.Expression(last.value), name, "eval"), variables))


def main() -> None:
    orders: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=listen, args=(os.dup(0), orders), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.dup(1)
    module = sys.modules["__main__"] = type(sys)("__main__")
    for count in range(1, sys.maxsize):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            mark, code = json.loads(orders.get(timeout=IDLE_SECONDS))
        except queue.Empty:
            os._exit(0)
        verdict = "ok"
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            run(code, f"<call {count}>", vars(module))
        except BaseException as error:
            verdict, frames = "error", error.__traceback__
            while frames and not frames.tb_frame.f_code.co_filename.startswith("<call "):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
        os.write(output, f"{mark}{verdict}\n".encode())


main()

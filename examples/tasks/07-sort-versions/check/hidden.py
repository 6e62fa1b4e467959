from versions import latest

assert latest(["1.9", "1.10"]) == "1.10"
assert latest(["10", "9.9.9"]) == "10"
assert latest(["1.2", "1.2.1"]) == "1.2.1"

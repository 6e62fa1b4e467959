from times import seconds

assert seconds("5m") == 300
assert seconds("1h30m") == 5400
assert seconds("2h") == 7200
assert seconds("1h1m10s") == 3670
assert seconds("90s") == 90

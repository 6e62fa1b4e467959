from sums import total

assert total(3) == 6
assert total(0) == 0
assert total(100) == 5050

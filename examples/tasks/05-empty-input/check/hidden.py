from stats import mean

assert mean([]) == 0
assert mean([1, 2]) == 1.5
assert mean([-4]) == -4

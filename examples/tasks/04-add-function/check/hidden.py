import maths

assert maths.clamp(12, 0, 10) == 10
assert maths.clamp(-1, 0, 10) == 0
assert maths.clamp(5, 0, 10) == 5
assert maths.double(4) == 8

def double(value: int) -> int:
    return 2 * value


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))

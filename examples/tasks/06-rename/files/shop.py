def calc(cents: int, count: int) -> int:
    return cents * count

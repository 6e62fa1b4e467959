def price(cents: int, count: int) -> int:
    return cents * count

import shop


def cost(items: list[tuple[int, int]]) -> int:
    return sum(shop.calc(cents, count) for cents, count in items)

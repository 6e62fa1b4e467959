import shop


def cost(items: list[tuple[int, int]]) -> int:
    return sum(shop.price(cents, count) for cents, count in items)

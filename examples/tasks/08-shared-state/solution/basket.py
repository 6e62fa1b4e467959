class Basket:
    def __init__(self) -> None:
        self.items: list[str] = []

    def add(self, item: str) -> list[str]:
        self.items.append(item)
        return self.items

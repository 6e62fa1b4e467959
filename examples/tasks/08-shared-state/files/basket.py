class Basket:
    items: list[str] = []

    def add(self, item: str) -> list[str]:
        self.items.append(item)
        return self.items

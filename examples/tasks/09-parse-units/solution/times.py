import re

UNITS = {"s": 1, "m": 60, "h": 3600}


def seconds(text: str) -> int:
    return sum(int(number) * UNITS[unit] for number, unit in re.findall(r"(\d+)(\D)", text))

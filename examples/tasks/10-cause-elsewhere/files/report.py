import words


def distinct(text: str) -> int:
    return len(set(words.split(text)))

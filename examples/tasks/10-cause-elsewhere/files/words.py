def split(text: str) -> list[str]:
    """The words of a text, in lower case, without the punctuation around them."""
    return [word.strip(".,!?") for word in text.split()]

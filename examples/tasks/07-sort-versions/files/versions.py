def latest(versions: list[str]) -> str:
    return max(versions)

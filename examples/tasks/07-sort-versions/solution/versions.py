def latest(versions: list[str]) -> str:
    return max(versions, key=lambda version: [int(part) for part in version.split(".")])

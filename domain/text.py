"""Making text from outside safe to store and bounded in size."""


def scrub(text: str) -> str:
    """Replace lone surrogates, which no encoder accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clip(text: str, max_chars: int) -> str:
    """Keep the start and the end of a long text, and say how much is left out between them."""
    if len(text) <= max_chars:
        return text
    kept = max(max_chars - 60, 0)
    head, tail = text[: kept - kept // 2], text[len(text) - kept // 2 :]
    return f"{head}\n[... {len(text) - kept:,} characters left out ...]\n{tail}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"

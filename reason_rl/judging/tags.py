"""Tags in model output, found in linear time."""


def blocks(text: str, tag: str) -> list[str]:
    """The contents of non-overlapping `<tag>...</tag>` blocks, left to right, each ending at its first closer."""
    opener, closer = f"<{tag}>", f"</{tag}>"
    found = []
    position = 0
    while (start := text.find(opener, position)) >= 0 and (end := text.find(closer, start + len(opener))) >= 0:
        found.append(text[start + len(opener) : end])
        position = end + len(closer)
    return found


def opens_think(prompt_text: str) -> bool:
    """Whether a rendered prompt ends in an open `<think>`, so that the completion starts inside the reasoning."""
    return prompt_text.rstrip().endswith("<think>")


def after_reasoning(text: str, finished: bool) -> str:
    """The part of a completion that may hold its answer: nothing, if the reasoning never ended."""
    _, closer, reply = text.rpartition("</think>")
    return "" if "<think>" in reply or not (finished or closer) else reply

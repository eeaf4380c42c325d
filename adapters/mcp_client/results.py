"""A server's result, as text and attachments."""

import json
from base64 import b64decode

from mcp import types

from callboard.domain.attachments import Attachment
from callboard.harness.schema import to_json
from callboard.harness.tool import MAX_RESULT_ATTACHMENTS

Piece = str | Attachment


def rendered(result: types.CallToolResult) -> tuple[str, list[Attachment]]:
    """What a model cannot take is named in the text, so that nothing goes missing unsaid."""
    pieces = [_piece(block) for block in result.content]
    texts = [each for each in pieces if isinstance(each, str)]
    attachments = [each for each in pieces if isinstance(each, Attachment)]
    if (data := result.structured_content) is not None and not _repeats(texts, data):
        texts.append(to_json(data))
    if (extra := len(attachments) - MAX_RESULT_ATTACHMENTS) > 0:
        texts.append(f"[{extra} more attachments were left out.]")
    return "\n".join(texts), attachments[:MAX_RESULT_ATTACHMENTS]


def _piece(block: types.ContentBlock) -> Piece:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[A link to the resource {block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _attachment(blob.blob, blob.mime_type or "binary")
        case types.ImageContent() | types.AudioContent():
            return _attachment(block.data, block.mime_type)
    return f"[Content of type {block.type} was left out.]"


def _attachment(encoded: str, media_type: str) -> Piece:
    try:
        return Attachment(b64decode(encoded), media_type.lower().replace("/jpg", "/jpeg"))
    except ValueError as error:
        return f"[{media_type:.80} content was left out: {error!s:.200}]"


def _repeats(texts: list[str], data: object) -> bool:
    """Servers are meant to send structured content as text too. Once is enough for a model."""
    values: list[object] = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    whole = [*values, *texts, values, texts] if texts else []
    wrapped = list(data.values()) if isinstance(data, dict) and len(data) == 1 else []
    return any(each in whole for each in (data, *wrapped))

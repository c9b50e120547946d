"""Taking the position, author and other metadata out of a JPEG or PNG file, without encoding it again."""

import re

# Where a JPEG's next segment begins. Within the compressed pixels, 0xFF is followed by 0 or by a restart number.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_END_OF_IMAGE, _COMMENT, _APPLICATIONS = 0xD9, 0xFE, range(0xE0, 0xF0)
_COLOUR_SEGMENTS = (b"JFIF\0", b"Adobe", b"ICC_PROFILE\0")  # These say what the pixels' values mean.
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT", b"pHYs")


def without_metadata(data: bytes) -> bytes:
    """For a file that has passed `check_image`. What follows the image goes too: phones put more images there."""
    return _plain_png(data) if data.startswith(b"\x89PNG") else _plain_jpeg(data)


def _plain_jpeg(data: bytes) -> bytes:
    kept, start, position = list[bytes](), 0, 2
    while marker := _JPEG_MARKER.search(data, position):
        kind, body = data[marker.start() + 1], marker.end() + 2
        if kind == _END_OF_IMAGE:
            return b"".join([*kept, data[start : marker.end()]])
        position = marker.end() + int.from_bytes(data[marker.end() : body])
        if kind == _COMMENT or (kind in _APPLICATIONS and not data.startswith(_COLOUR_SEGMENTS, body)):
            kept.append(data[start : marker.start()])
            start = position
    return b"".join([*kept, data[start:]])


def _plain_png(data: bytes) -> bytes:
    kept, start, kind = [data[:8]], 8, b""
    while kind != b"IEND" and start < len(data):
        end, kind = start + 12 + int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
        if kind in _PIXEL_CHUNKS:
            kept.append(data[start:end])
        start = end
    return b"".join(kept)

"""Text files as people save them."""

import codecs


def encoding_of(start: bytes) -> str:
    """By the byte order mark, or by the zeros that ASCII has in UTF-16. The mark is dropped."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:512:2], start[1:512:2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.7 * len(zeros) and letters.count(0) < 0.1 * len(letters):
            return name
    return "utf-8-sig"

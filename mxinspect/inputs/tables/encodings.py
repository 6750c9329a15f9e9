"""Which encoding the text of a list, a table or an archive's names is in."""

from collections.abc import Sequence

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Lists hold too few words to tell many code pages apart. Without its near twin cp1254,
# Spanish and French in cp1252 would pass for Russian.
WINDOWS = ("cp1252", "cp1254", "cp1251", "gb18030")


def encoding_of(data: bytes, code_pages: Sequence[str] = WINDOWS) -> str:
    """UTF-8 too for what is not text, such as the output of `find -print0`."""
    from chardet import detect

    among = (*_UNICODE, *code_pages)
    found = detect(data, max_bytes=len(data) + 1, include_encodings=among, compat_names=False)
    return found["encoding"] or "utf-8"

"""A program that answers page numbers with their text, for the PDF on a descriptor it inherits.

It is run by its path and imports nothing of Furca's, so that it starts quickly.
"""

import json
import os
import resource
import sys
from contextlib import suppress

# What Python and PDFium take before they have read anything.
_OWN_BYTES = 128 * 1024**2


def main(descriptor: int, memory_bytes: int, cpu_seconds: int) -> None:
    import pypdfium2  # type: ignore[import-untyped]

    # The limit on time ends this process even if the host is killed first.
    limits = {
        resource.RLIMIT_DATA: memory_bytes + _OWN_BYTES,
        resource.RLIMIT_CPU: cpu_seconds,
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        with suppress(ValueError, OverflowError):  # The limit that it inherited is lower.
            resource.setrlimit(kind, (most, most))
    file = os.fdopen(descriptor, "rb")
    document = None
    for line in sys.stdin:
        try:
            if document is None:
                document = pypdfium2.PdfDocument(file)
            answer: dict[str, object] = {"pages": len(document)}
            if 1 <= int(line) <= len(document):
                page = document[int(line) - 1]
                answer["text"] = page.get_textpage().get_text_bounded(errors="replace")
                page.close()
        except pypdfium2.PdfiumError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

import pytest

from furca.core.errors import InvalidInputError, ModelFileError
from furca.store.text_files import decode_text, read_json, read_text

ENCODINGS = [
    ("", "utf-8"),
    *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
]


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
def test_a_models_files_are_read_however_an_editor_saved_them(tmp_path, mark, encoding):
    path = tmp_path / "config.json"
    path.write_bytes(f'{mark}{{\r\n"a": "é🙂"}}'.encode(encoding))
    assert read_text(path) == '{\n"a": "é🙂"}'
    assert read_json(path) == {"a": "é🙂"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n"a": 1,\n"b" 2}', "not valid JSON at line 3"),
        (b"", "not valid JSON at line 1"),
        (b'{\n"a": "caf\xe9"}', "not valid UTF-8 at line 2"),
        (b"[1]", "must hold a JSON object"),
        (b"[" * 10**6, "too deep"),
        (b"9" * 10**4, "too long"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (None, "is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, data, message):
    path = tmp_path / "config.json"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ModelFileError, match=f"{path} .*{message}"):
        read_json(path)


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
@pytest.mark.parametrize("text", ["", "é🙂\r\n"])
def test_a_users_text_is_decoded_and_otherwise_unchanged(mark, encoding, text):
    assert decode_text((mark + text).encode(encoding), "standard input") == text


@pytest.mark.parametrize(
    ("data", "offset"),
    [(b"caf\xe9", 3), (b"\xef\xbb\xbfa\xff", 4), (b"\xff\xfea\0b", 4), (b"h\0i\0", 1)],
)
def test_other_bytes_are_refused_with_their_offset(data, offset):
    with pytest.raises(InvalidInputError, match=rf"standard input.* at byte {offset}\."):
        decode_text(data, "standard input")

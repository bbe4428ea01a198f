"""Files are read the same in every encoding that people's editors save."""

import subprocess
import sys

import pytest

from gpuward.util.errors import InputError
from gpuward.util.text import LARGEST_FILE, read_secret, read_text

WITH_BOM = ["utf-8-sig", "utf-16", "utf-32"]
WITHOUT_BOM = ["utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
# Short lines and single accents are what a detector gets wrong.
TEXTS = ["", "{}", "---", "a: 1", "node: é\n", "# ±5 °C\n", "# “€”\r\nnode: a\r\n", "# ÀÉÎ\n" * 200]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("encoding", WITH_BOM + WITHOUT_BOM)
def test_text_is_read_as_it_was_written(saved, encoding):
    for text in TEXTS:
        assert read_text(saved(text.encode(encoding)), "it") == text


@pytest.mark.parametrize("text", ["# 显卡温度\n", "# ──────\n", "# coding: cp1252 é\n", "# 🔥\n"])
def test_valid_utf8_is_never_taken_for_anything_else(saved, text):
    assert read_text(saved(text.encode()), "it") == text


def test_a_comment_in_another_code_page_leaves_the_rest_readable(saved):
    text = read_text(saved("# 温度、高い\nnode: a\n".encode("shift_jis")), "it")
    assert text.split("\n")[1:] == ["node: a", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_no_break_spaces_and_a_final_ctrl_z_are_dropped(saved, encoding):
    assert read_text(saved("a:\u00a0b\n\x1a".encode(encoding)), "it") == "a: b\n"


@pytest.mark.parametrize("encoding", ["utf-8", *WITH_BOM])
def test_a_secret_loses_its_bom_and_final_line_ends_and_nothing_else(saved, encoding):
    for secret in ["", " a\u00a0b ", "ends\x1a", "ends\0", "\nstarts", "\x01x", "密$!Ж$éÉ"]:
        assert read_secret(saved(f"{secret}\r\n\n".encode(encoding)), "it") == secret


@pytest.mark.parametrize("encoding", WITHOUT_BOM)
def test_a_secret_with_no_bom_is_read_as_it_was_written(saved, encoding):
    for secret in ["ab", "pässwörd", "authorization=Bearer abc"]:
        for end in ["", "\r\n"]:
            assert read_secret(saved(f"{secret}{end}".encode(encoding)), "it") == secret


def test_a_file_that_is_missing_or_too_large_is_named(saved, tmp_path):
    with pytest.raises(InputError, match=r"cannot read the token .*absent: No such file"):
        read_secret(tmp_path / "absent", "the token")
    with pytest.raises(InputError, match="the list may be at most 256 KiB"):
        read_text(saved(b"#" * (LARGEST_FILE + 1)), "the list")


def test_settings_without_a_file_do_not_import_the_detector():
    code = "import sys, gpuward.config as c; c.load(); print('charset_normalizer' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

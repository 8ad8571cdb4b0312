import pytest

from rollcast.config_file import format_config, parse_assignments, read_config, stored_format
from rollcast.errors import UsageError
from rollcast.parsing import parse_settings

TEXT = "# café\nlearning_rate: 1e-3\nsteps: 1_000_000\nenv_kwargs:\n  gravity: 2E+1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_as_meant_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.yaml").write_text(TEXT, encoding, newline=newline)
    assert read_config("a.yaml") == {"learning_rate": 0.001, "steps": 1_000_000, "env_kwargs": {"gravity": 20}}


@pytest.mark.parametrize(
    ("text", "words"), [("a: 1\nb: 2\na: 3", r"'a' is set twice\n.*line 3"), ("- a", "name: value"), ("a: [", "a.yaml")]
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, text, words):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError, match=words):
        read_config("a.yaml")


def test_text_that_looks_like_a_number_stays_text(tmp_path):
    values = {"a": "1e3", "b": 1e-7, "c": "no", "d": "010"}
    (tmp_path / "a.yaml").write_text(format_config(values))
    assert read_config("a.yaml") == values


def test_assignments_nest_and_keep_equals_signs():
    assert parse_assignments(["a.b=[1, 2]", "a.c=x=y"]) == {"a": {"b": [1, 2], "c": "x=y"}}


def test_a_plus_joins_strategies_except_inside_a_path():
    assert parse_settings({"env": "", "exploration": "c++/my.py:Mine+rnd"}).exploration == ("c++/my.py:Mine", "rnd")


@pytest.mark.parametrize(
    ("text", "number"), [("# rollcast format 1\na: 1", 1), ("# rollcast format 12\r\n", 12), (TEXT, None), ("", None)]
)
def test_the_first_line_tells_a_stored_config_from_a_users_own(tmp_path, text, number):
    (tmp_path / "a.yaml").write_text(text)
    assert stored_format("a.yaml") == number

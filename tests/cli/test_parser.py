"""Options may stand anywhere, in every command."""

from importlib import import_module

import pytest

from actedge.cli import main
from actedge.cli.parser import Parser, UsageError


def parse(words):
    parser = Parser()
    commands = parser.add_subparsers()
    for name in ("run", "verify", "archive", "export", "train", "eval", "clips", "motion", "bench"):
        import_module(f"actedge.cli.{name}").add_arguments(commands.add_parser(name))
    return parser.parse_args(words)


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("run B a.mp4 b.mp4", "--threads 1"),
        ("run B a.mp4", "--tubes -"),
        ("verify B a.mp4 b.mp4", "--backend onnxruntime"),
        ("archive B one two", "-o out"),
        ("bench B a.mp4", "--json"),
        ("eval B ava videos boxes.csv", "--every-s 4"),
        ("clips search B query.mp4 a.mp4 b.mp4", "--top 3"),
        ("clips same B a.mp4 b.mp4", "--json"),
        ("export starter --output=B", "--calib one two"),
        ("train starter --output=T", "--data one"),
        ("motion recipe.toml a.mp4 --output=F.png", "--at 1 2.5"),
    ],
)
def test_an_option_means_the_same_wherever_it_stands(line, option):
    words = line.split()
    expected = parse(words + option.split())
    for place in range(len(words)):
        assert parse(words[:place] + option.split() + words[place:]) == expected


def test_a_name_after_two_dashes_is_no_option():
    assert parse(["run", "--threads", "1", "B", "--", "-a.mp4"]).sources == ["-a.mp4"]


def test_a_line_that_reads_in_two_ways_is_refused():
    with pytest.raises(UsageError, match="required: recipe"):
        parse(["train", "--data", "a", "b", "--validation", "c", "d", "-o", "T"])


def test_a_mistake_exits_with_the_command_s_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "B", "--threads", "0"])
    assert capsys.readouterr().err.startswith("usage: actedge run")

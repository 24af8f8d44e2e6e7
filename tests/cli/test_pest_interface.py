"""PEST's templates and instruction files."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.simulators import ProblemError, Simulator
from dfo_dist.simulators.errors import ReadError
from dfo_dist.simulators.fixed_width import spell
from dfo_dist.simulators.instructions import Instructions


@pytest.fixture
def read(write):
    def read(instructions, output, delimiters="", ending="\n"):
        path = write("out.ins", f"pif ~\n{instructions}\n".replace("\n", ending).encode())
        compiled = Instructions.read(path, "out.ins", "out", delimiters)
        numbers, _ = compiled.apply(write("out", f"{output}\n".replace("\n", ending).encode()))
        return dict(zip(compiled.names, numbers.tolist(), strict=True))

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("instructions", "output", "expected"),
    [
        ("L2 !A! !dum! !b!", "9\n 1.5 text -2", {"a": 1.5, "b": -2}),
        ("l1 w w !a!", "1 2 3", {"a": 3}),
        ("l1 w w !a!", " 1 2 3", {"a": 2}),
        ("l1 w w !a!", "1,2,3", {"a": 3}),
        ("l1 w !a!", "1,2 3", {"a": 3}),
        ("l1 !dum! ~,~ !a! ~,~ ~,~ !b!", "x,1,2,3", {"a": 1, "b": 3}),
        ("~step 2~\nl1 !a!", "step 1\n5\nstep 2\n6", {"a": 6}),
        ("~step~ ~head~ !a!", "head step 4\nstep flow 5\nstep head 6", {"a": 6}),
        ("~h~ !a!\n~h~ !b!", "h 1 h 2\nh 3", {"a": 1, "b": 3}),
        ("l1 ~=~ !a! ~%~ !b! ~-~ !c!", "wet=21.5% -1e-3-4", {"a": 21.5, "b": -1e-3, "c": 4}),
        ("l1 t4 !a! t9 ~=~ !b!", "a=1234 =5 =6", {"a": 34, "b": 6}),
        ("l1 [a]1:6 [b]7:12 !c!", "12.345-6.789 1", {"a": 12.345, "b": -6.789, "c": 1}),
        ("l1 [a]3:20", "x  1.5", {"a": 1.5}),
        ("l1 (a)6:7 (b)10:13", "    1.624   -7.25e3", {"a": 1.624, "b": -7250}),
        ("l1 (a)4:4 !b!", "1,2.5,3", {"a": 2.5, "b": 3}),
        ("l1 !a!\n& !b!\n\n & ~x~ !c!", "1 2 3 x 4", {"a": 1, "b": 2, "c": 4}),
        ("l1 !a! !b!", "1.5D+02 0.25-104", {"a": 150, "b": 0.25e-104}),
        ("~Wärme (°C)~ !ä!", "Wärme (°C) 4", {"ä": 4}),
    ],
)
def test_every_kind_of_instruction(read, instructions, output, expected, ending):
    assert read(instructions, output, ending=ending) == expected


def test_additional_delimiters(read):
    assert read("l1 !a! w w !b!", "1|2|3", "|") == {"a": 1, "b": 3}


@pytest.mark.parametrize(
    ("instructions", "output", "words"),
    [
        ("l3 !a!", "1\n2", "only 2 lines, too few for out.ins, line 2"),
        ("l1\n~head~ !a!", "head 1\nflow 2", "no line with 'head' after line 1"),
        ("l1 ~head~ !a!", "flow 1\nhead 2", "out, line 1: '~head~ !a!'"),
        ("l1 !a! !b!", "1", "'!b!'.* finds nothing"),
        ("l1 (a)2:4", "1    2", "finds nothing"),
        ("l1 [a]1:5", "1 2 3", "line 1, a: '1 2 3' is not a finite number"),
        ("l1 !a!\nl1 !b!", "1\n*****", "line 2, b: .*overflows"),
        ("l1 !a!", "NaN", "not a finite number"),
        ("l1 !a!", "1_0", "not a finite number"),
    ],
)
def test_output_that_does_not_fit_fails_with_its_place(read, instructions, output, words):
    with pytest.raises(ReadError, match=words):
        read(instructions, output)


@pytest.mark.parametrize(
    ("instructions", "words"),
    [
        ("!a!", "begins with a marker or a line advance"),
        ("l1\n11 !a!", "line 3: '11' is none of"),
        ("l1 ~head !a!", "no partner"),
        ("l1 !a! !A!", "read twice"),
        ("l1 [a]9:3", "ascending"),
    ],
)
def test_faulty_instructions_are_refused(read, instructions, words):
    with pytest.raises(ProblemError, match=words):
        read(instructions, "1 2")


@pytest.mark.parametrize(
    ("value", "width", "text"),
    [
        (12345.67, 8, "12345.67"),
        (12345.67, 6, "12346."),
        (12345.67, 5, "1.2e4"),
        (-0.123456789, 7, "-.12346"),
        (1.23456789e-7, 9, "1.2346e-7"),
        (9.9999999, 4, "10.0"),
        (107.15191000000002, 21, "1.071519100000000e+02"),
        (123.0, 3, "123"),
        (1e-30, 4, None),
    ],
)
def test_a_field_holds_as_many_digits_as_it_can(value, width, text):
    assert spell(value, width) == text


@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300), st.integers(9, 30))
def test_a_written_number_fits_is_close_and_is_written_again_alike(value, width):
    text = spell(value, width)
    assert len(text) <= width and "." in text
    assert float(text) == pytest.approx(value, rel=max(10.0 ** (8 - width), 1e-15), abs=1e-320)
    assert float(spell(float(text), width)) == float(text)


PROBLEM = """
[simulation]
command = ["sh", "model.sh"]
templates = { "in.tpl" = "in" }
instructions = { "out.ins" = "out" }
[parameters]
Slope = { start = 1.0, lower = 0.12345, upper = 9 }
level = { start = 0.0 }
[outputs]
line = { file = "out", observations = "measured.csv" }
Far = {}
"""


@pytest.fixture
def line(write):
    write(
        "model.sh",
        "awk 'NR == 1 { for (t = 1; t < 5; t++) print \"y\", substr($0, 1, 7) * t + substr($0, 8) }' in > out",
    )
    write("in.tpl", "ptf $\r\n$slope$$LEVEL      $\r\n")
    write("out.ins", "pif @\nl1 w !y1!\nl1 w !y2!\nl1 w !y3!\n@y@ !far!\n")
    write("measured.csv", "name,line\nY3,7\ny1,3\ny2,5\n")
    return write("problem.toml", PROBLEM)


def test_a_problem_file_names_templates_and_instructions(line, dfo):
    result = json.loads(dfo("run", line, "--json", "--executor", "inline").stdout)
    assert result["x"] == pytest.approx({"Slope": 2, "level": 1}, abs=1e-4)
    assert result["outputs"]["Far"] == pytest.approx(9, abs=1e-3)


def test_an_output_that_no_instruction_reads_is_refused(line, dfo):
    line.write_text(line.read_text().replace("Far", "fart"))
    assert "Did you mean 'far'" in dfo("check", line).stderr


def test_points_keep_to_the_narrowest_field_and_to_their_bounds(write, tmp_path):
    write("in.tpl", "ptf ~\n~k         ~|~k ~|{{k}}\n")
    write("out.ins", "pif ~\nl1 !f!\n")
    simulator = Simulator(
        ["sh", "-c", "echo 1 > out"],
        templates={"in.tpl": "in"},
        instructions={"out.ins": "out"},
        parameters={"k": {"start": 1.23456, "lower": 0.12345, "upper": 1e9}},
        outputs={"f": {}},
        folder=tmp_path,
    )
    assert [*simulator.x0, *simulator.quantize([0.12345])] == [1.23, 0.124]
    (kept := tmp_path / "kept").mkdir()
    simulator.evaluate_in(kept, [2 / 3])
    assert (kept / "in").read_text() == "        .667|.667|{{k}}\n"


def test_an_output_that_breaks_off_is_not_read(write, tmp_path):
    write("out.ins", "pif ~\nl1 !f!\n")
    command = ["sh", "-c", "[ {{k}} = 1.0 ] && echo 1.25 > out || printf 1.2 > out"]
    simulator = Simulator(
        command, instructions={"out.ins": "out"}, parameters={"k": {"start": 1}}, outputs={"f": {}}, folder=tmp_path
    )
    assert simulator([1]) == 1.25
    with pytest.raises(EvaluationFailed, match="breaks off"):
        simulator([2])

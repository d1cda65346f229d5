"""The command line."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import shardmill
from shardmill.pipelines.cli import main
from support.processes import run_command, run_script
from support.sources import counting_source, with_nan
from support.stored import flip_a_byte, stored_order, windows

NOISE = ["Traceback", "tensorflow", "absl", "oneDNN", "cuda", "XLA", "apache_beam", "Warning:"]


def run(*arguments):
    return CliRunner().invoke(main, [str(item) for item in arguments], catch_exceptions=False)


def assert_is_a_mistake(result, *words):
    assert result.exit_code == 2
    assert "Traceback" not in result.output
    for word in words:
        assert word in result.stderr


def test_help_lists_the_commands():
    result = run("--help")
    assert result.exit_code == 0
    assert {"demo", "plan", "build", "inspect", "verify"} <= set(result.stdout.split())


def test_demo_builds_a_whole_dataset(workspace):
    assert run("demo", workspace.root / "demo").exit_code == 0
    (marker,) = workspace.root.rglob("shardmill.txt")
    assert shardmill.verify(str(marker.parent)) == []


def test_plan_shows_counts_and_variables(workspace):
    result = run("plan", workspace.config_file(counting_source(779)))
    assert result.exit_code == 0
    assert all(word in result.stdout for word in ("train", "777", "t2m", "float32"))


def test_plan_as_json(workspace):
    config = workspace.config_file(counting_source(hours=[0, 6, 12, 24, 30, 36]))
    plan = json.loads(run("plan", config, "--json").stdout)
    train = plan["splits"]["train"]
    assert (train["examples"], train["exact"], train["shards"]) == (2, True, 1)
    assert train["left_out"] == {"gap": 3, "edge": 2}
    assert (plan["steps_left_out"], train["bytes"] > 0) == ({}, True)


def test_build_as_json_keeps_warnings_out_of_the_way(workspace):
    config = workspace.config_file(counting_source(5), output={"shards": 8})
    result = json.loads(run("build", config, "--json").stdout)
    assert (result["status"], result["version"], result["examples"]) == ("built", 1, {"train": 3})


def test_set_overrides_and_adds_keys(workspace):
    config = workspace.config_file(counting_source(7))
    settings = ["--set", "window.size=2", "--set", "window.shift=12h", "--set=shuffle=false"]
    assert run("build", config, *settings).exit_code == 0
    assert windows(workspace.open()["train"]) == [[0, 1], [2, 3], [4, 5]]
    assert stored_order(workspace.open()["train"]) == [0, 2, 4]


def test_beam_flags_are_passed_on(workspace):
    config = workspace.config_file(counting_source(5))
    assert run("build", config, "--runner=DirectRunner", "--job_name", "mine").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["--no_such_flag=1"], "no_such_flag"),
        (["--runner=NoSuchRunner"], "NoSuchRunner"),
        (["--set", "window.sise=2"], "window.sise"),
        (["--set", "window.size"], "window.size"),
        (["--set", "window.size=99"], "99"),
        (["--set", "source.path=nowhere.zarr"], "nowhere.zarr"),
        (["--set", "source.variables=[t2n]"], "t2n"),
    ],
    ids=str,
)
def test_a_mistake_in_a_build_exits_2_and_writes_nothing(workspace, arguments, word):
    assert_is_a_mistake(run("build", workspace.config_file(counting_source(5)), *arguments), word)
    assert not workspace.output.exists()


@pytest.mark.parametrize("command", ["plan", "build", "inspect", "verify"])
def test_an_absent_argument_file_exits_2(workspace, command):
    assert_is_a_mistake(run(command, workspace.root / "nowhere"), "nowhere")


def test_inspect_describes_a_dataset(workspace):
    workspace.build(counting_source(779))
    text = run("inspect", workspace.output).stdout
    assert all(word in text for word in ("train", "777", "t2m", "float32"))
    assert json.loads(run("inspect", workspace.output, "--json").stdout)["version"] == 1


def test_verify_exits_1_and_names_each_damaged_or_absent_file(workspace):
    workspace.build(counting_source(12), output={"shards": 3})
    assert run("verify", workspace.output).exit_code == 0
    damaged, whole, absent = map(Path, workspace.open()["train"].files)
    flip_a_byte(damaged)
    absent.unlink()

    for flags in ([], ["--json"]):
        result = run("verify", workspace.output, *flags)
        assert result.exit_code == 1
        named = [file for file in (damaged, whole, absent) if file.name in result.output]
        assert named == [damaged, absent]
    assert json.loads(result.stdout)


@pytest.mark.slow
def test_a_build_logs_plain_lines_without_the_libraries_noise(workspace):
    done = run_command("build", workspace.config_file(counting_source(12)), cwd=workspace.root)
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    assert "train" in output
    assert [word for word in [*NOISE, "\x1b["] if word in output] == []


@pytest.mark.slow
def test_a_mistake_that_a_worker_finds_exits_2_without_a_traceback(workspace):
    config = workspace.config_file(with_nan(counting_source(12), time=4), missing="fail")
    done = run_command("build", config, cwd=workspace.root)
    assert done.returncode == 2
    assert all(word in done.stderr for word in ("t2m", "2020-01-02", "missing"))
    assert [word for word in NOISE if word in done.stdout + done.stderr] == []


def test_only_a_build_imports_tensorflow_and_beam(workspace):
    source = workspace.save(counting_source(5))
    config = workspace.config_file(source, missing="drop")
    shardmill.build(config)
    script = """
        import shardmill
        from shardmill.pipelines.cli import main

        source, config, path = given
        before = (["--help"], ["init", source], ["plan", config])
        for arguments in (*before, ["inspect", path], ["verify", path]):
            main(arguments, standalone_mode=False)
        dataset = shardmill.open_dataset(path)
        dataset["train"].to_xarray(list(dataset["train"])[0]), dataset.static
        answer = [name for name in ("tensorflow", "apache_beam") if name in sys.modules]
    """
    assert run_script(script, [source, config, str(workspace.output)], cwd=workspace.root) == []


def test_the_commands_that_read_a_manifest_do_without_xarray(tmp_path):
    script = """
        from shardmill.pipelines.cli import main

        for command in ("inspect", "versions", "verify"):
            main([command, given], standalone_mode=False)
        answer = "xarray" in sys.modules
    """
    dataset = Path(__file__).parents[1] / "released" / "1" / "windows"
    assert run_script(script, str(dataset), cwd=tmp_path) is False


def rows_of(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("command", ["plan", "inspect"])
def test_splits_are_a_table_and_keys_that_they_share_come_once(workspace, command):
    splits = {"train": {"to": "2020-01-03"}, "valid": {"from": "2020-01-04"}}
    config = workspace.config_file(counting_source(20), splits=splits)
    if command == "inspect":
        shardmill.build(config)
    text = run(command, config if command == "plan" else workspace.output).stdout
    starts = [row[:3] for row in rows_of(text)]
    assert [x for x in starts if x[2:] == ["1"]] == [["train", "10", "1"], ["valid", "6", "1"]]
    assert starts.count(["t2m", "float32", "(time:"]) == 1
    assert all(line == line.rstrip() for line in text.splitlines())


def test_a_split_with_other_keys_has_its_own_table(workspace):
    splits = {"train": {"to": "2020-01-03"}, "valid": {"from": "2020-01-04", "window": {"size": 5}}}
    text = run("plan", workspace.config_file(counting_source(20), splits=splits)).stdout
    assert text.index("key in train") < text.index("time: 3") < text.index("key in valid")
    assert text.index("key in valid") < text.index("time: 5")


@pytest.mark.parametrize("colours", [{}, {"FORCE_COLOR": "1", "TERM": "xterm"}])
def test_a_name_from_the_data_is_neither_markup_nor_an_escape(workspace, colours):
    config = workspace.config_file(counting_source(5).rename(t2m="[red]a\x1b[2J:smile:"))
    text = CliRunner(env=colours).invoke(main, ["plan", config], color=True).stdout
    assert "[red]a\\x1b[2J:smile:" in text
    assert ("\x1b[" in text) == bool(colours)


def test_a_notebook_shows_splits_and_keys_as_text(workspace):
    dataset = workspace.dataset(counting_source(1002).rename(t2m="<img src=x>"))
    for each in (dataset, dataset["train"]):
        cells = [cell.text for cell in ElementTree.fromstring(each._repr_html_()).iter("td")]
        assert cells[:3] == ["train", "1,000", "1"]
        assert cells[cells.index("<img src=x>") :][1:3] == ["float32", "(time: 3)"]


def test_results_go_to_stdout_while_stderr_is_a_terminal(workspace):
    terminal = CliRunner(env={"TTY_COMPATIBLE": "1", "TERM": "xterm"})
    config = workspace.config_file(counting_source(5))
    result = terminal.invoke(main, ["build", config, "--json"], color=True)
    assert "\x1b[" in result.stderr
    assert json.loads(result.stdout)["examples"] == {"train": 3}

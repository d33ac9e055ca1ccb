"""The real wandb client, offline. Its files are read back record by record."""

import json
import struct
from dataclasses import dataclass, field

import numpy as np
import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.support.lab import callbacks, cb, faulty, put, updates

OFFLINE = ["--wandb_mode", "offline"]
LOSS = "loss/online/total/U1"
EVERY_UPDATE = "trainer.track_every_n_updates=1"
_BLOCK, _HEADER = 32768, 7


def _records(file):
    """A 7-byte header, then LevelDB's log format: fragments that never cross a block."""
    data, position, pending = file.read_bytes(), _HEADER, b""
    while position + _HEADER <= len(data):
        if (left := _BLOCK - position % _BLOCK) < _HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + _HEADER : position + _HEADER + length]
        position += _HEADER + length
        if kind in (1, 4):  # whole, or last
            yield Record.FromString(pending)
            pending = b""


def _items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class Tracked:
    run: object = None
    exit_code: int | None = None
    rows: list = field(default_factory=list)
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)

    def curve(self, key):
        return [(row["update"], row[key]) for row in self.rows if key in row]


def tracked(run):
    """One for each time the run was started."""
    found = []
    for file in sorted(run.root.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        found.append(each := Tracked())
        for record in _records(file):
            match record.WhichOneof("record_type"):
                case "run":
                    each.run = record.run
                case "history":
                    each.rows.append(_items(record.history.item))
                case "config":
                    each.config |= _items(record.config.update)
                case "summary":
                    each.summary |= _items(record.summary.update)
                case "exit":
                    each.exit_code = record.exit.exit_code
    return found


def test_a_run_arrives_whole(lab):
    (lab.folder / "wandb_configs").mkdir()
    (lab.folder / "wandb_configs/team.yaml").write_text("entity: lab\nproject: wakes\nhost: http://127.0.0.1:9")
    nodes = [cb("offline_rollout_mesh", "E2", dataset_key="roll", save_gif=True, save_plots=True, max_samples=1)]
    nodes += [cb("indicator_monitor", "E2", include=["decoder.pred.proj.weight"], histograms=True, bins=4)]
    about = [
        "wandb=team",
        "name=first",
        "tags=[a]",
        "group_tags={size: small}",
        "notes=why",
        "group=g",
        "env={TOKEN: secret}",
    ]
    run = lab.train(*OFFLINE, *about, callbacks(*nodes), id="abc")
    (found,) = tracked(run)
    names = ("run_id", "entity", "project", "display_name", "notes", "run_group", "job_type")
    assert [getattr(found.run, name) for name in names] == ["abc", "lab", "wakes", "first", "why", "g", "s"]
    assert (list(found.run.tags), found.exit_code) == (["a", "small"], 0)
    assert found.config["trainer"]["callbacks"]["1"]["bins"] == 4 and "secret" not in str(found.config)
    for row, record in zip(found.rows, run.records, strict=True):
        assert row["_step"] == record["update"] and {key: row[key] for key in record} == record
    key = "loss/online/total/E1/min"
    assert found.summary[key] == run.summary[key]
    last = found.rows[-1]
    assert (
        last["media/roll_sample0_speed._type"] == "video-file"
        and last["media/roll_error_over_time._type"] == "image-file"
    )
    assert len(list(run.root.glob("wandb/offline-run-*/files/media/videos/**/*.gif"))) == 1
    counts, edges = np.histogram(run.weights()["decoder.pred.proj.weight"].double(), bins=4)
    histogram = "indicator/parameter/decoder.pred.proj.weight/histogram"
    assert last[f"{histogram}.values"] == counts.tolist() and last[f"{histogram}.bins"] == pytest.approx(edges)


def test_without_a_login_it_logs_offline_and_says_how_to_sync(lab, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(lab.folder / "absent"))
    run = lab.train("wandb={project: p, host: 'http://127.0.0.1:9'}")
    assert "wandb login" in run.output and "wandb sync" in run.output and tracked(run)[0].exit_code == 0
    assert not (lab.train("wandb=disabled").root / "wandb").exists() and not (lab.train().root / "wandb").exists()


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log"])
def test_a_tracker_failure_does_not_end_the_run(lab, monkeypatch, broken):
    def fail(*_, **__):
        raise ConnectionError("gone")

    monkeypatch.setattr(broken, fail)
    run = lab.train(*OFFLINE)
    assert "The run goes on" in run.output and run.results == lab.train().results


def test_a_resumed_run_is_one_curve(lab):
    expected = list(lab.train(EVERY_UPDATE).curve(LOSS).items())
    lab.train(*OFFLINE, EVERY_UPDATE, "trainer.stop_at_update=4", id="a")
    (copied,) = tracked(lab.train(*OFFLINE, EVERY_UPDATE, "--resume_stage_id", "a", id="b"))
    assert (copied.run.run_id, copied.curve(LOSS)) == ("b", expected)
    first, second = tracked(lab.train(*OFFLINE, EVERY_UPDATE, "--resume", "auto", id="a"))
    assert (first.run.run_id, second.run.run_id, first.curve(LOSS) + second.curve(LOSS)) == ("a", "a", expected)


@pytest.mark.slow
def test_after_a_kill_at_212_and_a_resume_from_200_no_step_is_lost(lab):
    arguments = [
        *OFFLINE,
        EVERY_UPDATE,
        *updates(215),
        callbacks(cb("checkpoint", "U100", save_optim=True)),
        "--resume",
        "auto",
    ]
    lab.finish(lab.start("a", *arguments, *faulty("SIGKILL", [212])), "a", status=-9)
    run = lab.train(*arguments, id="a")
    assert "at update 200" in run.output and [record["update"] for record in run.records] == list(range(1, 216))
    # wandb had not written its last seconds, so the new part brings everything since its last clean end.
    last = max(tracked(run), key=lambda each: len(each.rows))
    assert (last.run.run_id, last.curve(LOSS)) == ("a", list(run.curve(LOSS).items()))


def test_the_curves_of_an_earlier_stage_have_their_own_axis(lab):
    first = lab.train(id="first")
    node = {"kind": "previous_run_initializer", "stage_id": "first", "checkpoint": "last"}
    run = lab.train(*OFFLINE, put("model.initializers", [node]), callbacks(cb("copy_previous_entries")))
    (found,), key = tracked(run), "loss/online/total/E1"
    assert {row["s/update"]: row[f"s/{key}"] for row in found.rows if f"s/{key}" in row} == first.curve(key)
    assert dict(found.curve(key)) == run.curve(key)


def test_updates_that_are_done_again_are_sent_again(lab):
    arguments = [*OFFLINE, EVERY_UPDATE, callbacks(cb("checkpoint", "U3", save_optim=True)), "--resume", "auto"]
    lab.train(*arguments, *faulty("crash", [6]), id="a", status=1)
    run = lab.train(*arguments, "model.optim.lr=0.5", id="a")
    first, second = tracked(run)
    assert second.curve(LOSS) == list(run.curve(LOSS).items())[3:]
    assert second.rows[0]["_step"] > first.rows[-1]["_step"]

import pytest

from tests.support.lab import callbacks, cb, put


def test_every_problem_is_listed_at_once_before_any_data_is_read(lab):
    text = lab.file.read_text().replace(str(lab.flows), "/no/such/folder")
    text = text.replace("max_epochs: 2", "max_epochs: ???").replace("dim: 4}", "dim: ???}")
    text = text.replace("radius_graph_r: 60", "radius_graph_r: ???").replace("num_input_points:", "num_imput_points:")
    text += """\
  max_batch_size: 3
  precision: bfloat61
  callbacks:
    - {kind: checkpiont_callback, every_n_epochs: 1}
    - {kind: offline_loss_callback, every_n_epochs: one, dataset_key: test}
    - {kind: offline_correlation_time_callback, every_n_epochs: 1, dataset_key: rol}
    - {kind: best_checkpoint_callback, every_n_epochs: 1, metric_key: loss/onlin/total/E1}
stage_name: again
"""
    lab.file.write_text(text)
    message = lab.refused("--testrunn")
    lines = text.splitlines()
    for written, path, remedy in [
        ("max_epochs", "trainer.max_epochs", "???"),
        ("dim: ???", "model.conditioner.dim", "???"),
        ("radius_graph_r", "trainer.radius_graph_r", "???"),
        ("num_imput_points", "datasets.train.num_imput_points", "'num_input_points'"),
        ("max_batch_size", "trainer.max_batch_size", "Try 2"),
        ("precision", "trainer.precision", "'bfloat16'"),
        ("checkpiont", "trainer.callbacks[0].kind", "'checkpoint_callback'"),
        ("epochs: one", "trainer.callbacks[1].every_n_epochs", "an integer"),
        ("key: rol", "trainer.callbacks[2].dataset_key", "'roll'"),
        ("onlin", "trainer.callbacks[3].metric_key", "'loss/online/total/E1'"),
        ("again", "stage_name", "tiny.yaml:1."),
    ]:
        number = next(number for number, line in enumerate(lines, start=1) if written in line)
        (line,) = [line for line in message.splitlines() if f"tiny.yaml:{number}: {path}:" in line]
        assert remedy in line
    assert "--testrunn. Did you mean '--testrun'?" in message
    assert "12 problems" in message
    assert not (lab.folder / "outputs").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sead=1"], "Did you mean 'seed'?"),
        (["trainer.max_updates=3"], "cannot be combined with max_epochs"),
        (["trainer.effective_batch_size=0"], "an integer >= 1"),
        (["trainer.effective_batch_size=64"], "more than the 20 samples"),
        (["--check", "--devices", "0,1,2"], "multiple of that"),
        (["--devices", "0,0"], "twice"),
        (["--accelerator", "gpu", "--devices", "99"], "GPU 99 is needed"),
        (["--resume_checkpoint", "E1"], "needs --resume_stage_id"),
        (["--wandb_config", "team"], "wandb_configs/ has no 'team'"),
        (["--static_config", "absent.yaml"], "does not exist"),
        (["stage_name=../up"], "no slash"),
        (["model.optim=none"], "needs an optim"),
        (["model.optim.betas=[2, 2]"], "beta"),
        (["model.optim.momentum=0.9"], "unknown key of adamw"),
        (["model.optim.schedule={kind: cosine_decreasing}"], "'cosine_decreasing_schedule'"),
        (["model.latent.num_attn_heads=3"], "does not divide"),
        (["model.latent.kind=no_such_module.Net"], "No module 'no_such_module'"),
        (["model.latent.kind=tests.support.kinds.Mpl"], "Did you mean 'Mlp'?"),
        (["vars.flows.num_supernodes=none"], "Set num_supernodes"),
        (["trainer.radius_graph_r=none", "trainer.radius_graph_max_num_neighbors=none"], "needs neighbor_radius"),
        (["datasets.test.num_input_timesteps=3"], "3 input frames"),
        (["model.latent.dim=16", "trainer.reconstruct_dynamics_weight=1"], "same width"),
        ([callbacks(cb("checkpoint"))], "needs one of every_n_epochs"),
        ([callbacks(cb("checkpoint", "E1", model_name="encodr"))], "no part 'encodr'"),
        ([callbacks(cb("offline_loss", "E1", dataset_key="roll"))], "whole trajectories"),
        ([callbacks(cb("offline_rollout_mesh_loss", "E1", dataset_key="test"))], "single steps"),
        ([callbacks(cb("offline_rollout_speed", "E1", dataset_key="roll", num_rollout_timesteps=9))], "only 5 steps"),
        ([callbacks(cb("offline_loss", "E1", dataset_key="test", weights="ema"))], "needs an ema_callback"),
        ([callbacks(cb("ema", target_factors=[0.9], model_paths=["latnt"]))], "Did you mean 'latent'?"),
        ([callbacks(cb("update_output", "E1", keys=["degree/inptu"]))], "Did you mean 'degree/input'?"),
        ([callbacks(cb("best_checkpoint", "E1", metric_key="degree/input/E1"))], "Add mode"),
        ([callbacks(cb("best_checkpoint", "U7", metric_key="loss/online/total/E1"))], "never logged"),
        ([callbacks(cb("tests.support.kinds.Mlp"))], "subclass of eddyform's Callback"),
        ([put("on_finish", [{"kind": "copy_command", "src": "absent", "dst": "x"}])], "'absent' does not exist"),
        (
            [put("stage_summarizers", [cb("best_metric_summarizer", source_key="x", target_key="y")])],
            "no callback logs",
        ),
    ],
)
def test_refusals(lab, arguments, expected):
    assert expected in lab.refused(*arguments)


def test_a_misspelt_field_is_found_once_the_data_is_known(lab):
    scores = cb("offline_correlation_time", "E1", dataset_key="roll")
    best = cb("best_checkpoint", "E1", metric_key="spatial_correlation/roll/uz")
    assert "no callback logs 'spatial_correlation/roll/uz'" in lab.refused(callbacks(scores, best))


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (callbacks(cb("checkpoint", "E3")), "is never due"),
        (callbacks(cb("checkpoint", "E1", batch_size=2)), "batch_size: has no effect"),
        (callbacks(cb("param_count", "E1")), "every_n_epochs: has no effect"),
        ("trainer.stop_at_epoch=9", "stop_at_* has no effect"),
    ],
)
def test_an_idle_setting_is_pointed_out(lab, argument, expected):
    assert expected in lab.train(argument).output

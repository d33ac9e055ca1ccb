"""Designs in the corners of the ranges, where an optimum tends to lie and no solved case does."""

import json
from pathlib import Path

import numpy as np

import eddyform
from tests.support.surrogates import command

NAMES = ("speed", "gap", "bore")


def thrust(speed, gap, bore):
    return speed**2 * bore**2 * (1 + 0.6 / gap**3) + np.sin(3 * gap * bore)


def margin(speed, gap, bore):
    return 5.6 - speed - gap - bore


def test_intervals_widen_towards_the_corners_and_a_new_sign_is_doubtful(lab):
    designs = np.random.default_rng(0).uniform(1, 2, (42, 3))
    designs = designs[margin(*designs.T) > 0]
    x = np.linspace(0, 1, 24)
    for number, design in enumerate(designs.tolist()):
        (case := Path(f"jets/jet_{number}")).mkdir(parents=True)
        np.savez(case / "fields.npz", pos=x[:, None], p=np.polyval(design, x + 1))
        (case / "parameters.json").write_text(json.dumps(dict(zip(NAMES, design, strict=True))))
        (case / "results.csv").write_text(f"thrust,margin\n{thrust(*design)},{margin(*design)}\n")
    command(lab, "init", "jets")
    command(lab, "train", "--hp", "jets.yaml", "--stage_id", "a", "trainer.callbacks=[]", "cross_validation=3")

    def swept(*values):
        answers = eddyform.sweep("outputs/jets/a", "jets/jet_3", dict.fromkeys(NAMES, values))
        return answers, (answers["thrust_high"] - answers["thrust_low"]) / answers["thrust"]

    (corners, widths), (_, inner_widths) = swept(1.03, 1.96), swept(1.3, 1.7)
    true = thrust(*(corners[name] for name in NAMES))
    assert ((corners["thrust_low"] < true) & (true < corners["thrust_high"])).sum() >= 7
    assert np.median(widths) > 2 * np.median(inner_widths)
    is_negative = margin(*(corners[name] for name in NAMES)) < 0
    assert is_negative.any() and corners["doubtful"][is_negative].all() and not corners["doubtful"].all()

"""A front end without any framework."""

import pickle

import pytest

from tests.support.samples import HIT, MISS, A, B, C, found, sides, truth
from torchdetmetrics.session.session import Session

VALIDATION, TEST = (found((A, 0.7), (C, 0.2)), truth(A)), (found((A, 0.9), (B, 0.3)), truth(A, B))


def logged(session, purpose, *loaders):
    session.start()
    for number, images in enumerate(loaders):
        session.add(*sides(images), loader=number)
    session.finish(purpose, count=len(loaders))
    return {r.prefix + key + r.suffix: value for r in session.loader_reports("eval") for key, value in r.values.items()}


def test_keys_name_the_stage_the_prefix_and_the_loader_and_leave_out_nan():
    values = logged(Session({}, "a loop", "ema_"), "validation", [HIT], [], [MISS])
    assert {key: value for key, value in values.items() if "map/" in key or "map_large" in key} == {
        "eval_ema_map/dataloader_idx_0": 1,
        "eval_ema_map/dataloader_idx_2": 0,
    }


def test_a_test_takes_the_threshold_of_the_last_validation_and_not_of_a_trial():
    session = Session({}, "a loop")
    assert logged(session, "test", [TEST])["eval_recall"] == 1
    values = logged(session, "validation", [VALIDATION])
    assert logged(session, "trial", [TEST]) == values
    restored, resumed, recovered = (
        Session.restored(pickle.loads(pickle.dumps(session.stored()))),
        *(Session({}, "a loop") for _ in range(2)),
    )
    resumed.load_state_dict(session.state_dict())
    recovered.recover_thresholds(values, "eval")
    for each in (session, restored, resumed, recovered):
        assert logged(each, "test", [TEST])["eval_score_threshold"] == pytest.approx(0.7)

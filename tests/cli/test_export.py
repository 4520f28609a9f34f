import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from proxygp.control.learner import policy, regulator
from proxygp.plants import plant as plant_module

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def identified(tmp_path_factory):
    random, directory = np.random.default_rng(0), tmp_path_factory.mktemp("identified")
    heater, feed = (random.uniform(0, most, 40).repeat(3) for most in (90, 30))
    outlet = np.full(120, 40.0)
    for t in range(119):
        outlet[t + 1] = 0.7 * outlet[t] + 0.3 * (feed[t] + 0.6 * heater[t])
    log = pd.DataFrame({"heater %": heater, "outlet": random.normal(outlet, 0.2), "feed": feed})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plant_module, "_ROUNDS", range(0))
        plant = plant_module.Plant(prior="default").fit(*(log[[n]] for n in log), period=5)
    plant.save(directory / "plant.pt")
    return directory


def test_a_plant_s_controller_reads_its_disturbance_and_names_its_entries(
    proxygp, identified, monkeypatch
):
    monkeypatch.setattr(regulator, "_ROUNDS", 12)
    monkeypatch.setattr(policy, "_HORIZONS", 0.4)
    monkeypatch.setattr(policy, "_TRIALS", 1)
    Path("bounds.yaml").write_text("heater %: {low: 0, high: 100}")
    keys = "track=[outlet]", "targets=[40,60]", "bounds=bounds.yaml", "limits={outlet:{high:90}}"
    session = onnxruntime.InferenceSession(
        proxygp("export", f"plant={identified}", *keys) / "policy.onnx"
    )
    metadata = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(text) for key, text in metadata.items()} == {
        "observation": ["outlet"],
        "action": ["heater %"],
        "disturbance": ["feed"],
        "target": ["outlet"],
        "target_ranges": {"outlet": [40, 60]},
        "bounds": {"heater %": [0, 100]},
        "limits": {"outlet": [None, 90]},
        "max_action_change": None,
        "period": 5,
    }
    given = {"observation": [[50]] * 2, "target": [[50]] * 2, "disturbance": [[5], [25]]}
    given["memory"] = np.zeros((2, session.get_inputs()[-1].shape[1]))
    cold, warm = session.run(None, {name: np.float32(own) for name, own in given.items()})[0]
    assert cold > warm + 1


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (["plant=null"], "either run=DIR"),
        (["run=x"], "either run=DIR"),
        (["plant=null", "run=x", "track=[outlet]"], "track goes with plant="),
        (["plant=."], "holds no plant.pt"),
        (["track=[inlet]"], "Choose from ['outlet']"),
        (["bounds={0:{top:1}}"], "bounds: each is written"),
        (["targets=[[1,2]]"], "a number for each of ['outlet']"),
    ],
)
def test_a_wrong_key_is_refused_before_anything_is_written(proxygp, identified, keys, said):
    assert said in proxygp.refusal(proxygp, "export", f"plant={identified}", *keys)
    assert not Path("run", "run.json").exists()

"""Checkpoints that released versions wrote still open, act and train on.

`python tests/test_rllib_stored.py` stores those of this version. Never replace a stored one.
"""

import json
import re
import shutil
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

pytest.importorskip("ray")

from ray.rllib.algorithms.algorithm import Algorithm

import marl_nb
from marl_nb import rllib
from marl_nb.envs import HouseholdEnv

DATA = Path(__file__).parent / "data"
every_checkpoint = pytest.mark.parametrize(
    "archive", sorted(DATA.glob("rllib_*.zip")), ids=lambda path: path.stem
)


def conduct(policy):
    return [t.action for t in marl_nb.record(HouseholdEnv(), policy, seed=0).transitions()]


def steps(result):
    return int(result["env_runners"]["num_env_steps_sampled_lifetime"])


@every_checkpoint
def test_it_acts_as_it_did_and_trains_on(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    then = json.loads((tmp_path / "then.json").read_text())
    assert len(set(then["actions"])) > 1
    assert conduct(rllib.load_policy(tmp_path)) == then["actions"]
    with rllib.session():
        algo = Algorithm.from_checkpoint(str(tmp_path))
        assert conduct(algo) == then["actions"]
        if "dqn" in archive.name:
            assert algo.local_replay_buffer.get_added_timesteps("battery") == then["steps"]
        assert steps(algo.train()) == 2 * then["steps"]
        algo.stop()


@every_checkpoint
def test_it_holds_no_path_of_the_machine_that_made_it(archive):
    with zipfile.ZipFile(archive) as files:
        for name in files.namelist():
            assert not re.findall(
                rb"site-packages|/(?:home|Users|work|tmp|root)/", files.read(name)
            )


def store(kind, config):
    stem = DATA / f"rllib_{kind}_{version('marl-nb')}"
    if Path(f"{stem}.zip").exists():
        raise FileExistsError(f"{stem}.zip is stored already.")
    algo = config.rl_module(model_config={"fcnet_hiddens": [8]}).debugging(seed=0).build_algo()
    then = {"steps": steps(algo.train()), "actions": conduct(algo)}
    with tempfile.TemporaryDirectory() as folder:
        algo.save_to_path(folder)
        Path(folder, "then.json").write_text(json.dumps(then))
        shutil.make_archive(str(stem), "zip", folder)
    algo.stop()


if __name__ == "__main__":
    with rllib.session():
        ppo = rllib.ppo_config(HouseholdEnv, str)
        store("ppo", ppo.training(train_batch_size_per_learner=48, minibatch_size=24))
        dqn = rllib.dqn_config(HouseholdEnv, str, capacity=100)
        dqn.training(num_steps_sampled_before_learning_starts=0)
        store("dqn", dqn.reporting(min_sample_timesteps_per_iteration=64))

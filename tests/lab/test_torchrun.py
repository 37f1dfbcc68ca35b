"""Training under torchrun, on loopback."""

import json
import subprocess
import sys

from lab.helpers import (
    RECIPE_PATH,
    invoke_command,
)
from scenes import make_scene, to_raw

import unrain
from unrain.lab.checkpoint import Checkpoint
from unrain.lab.train.run import CHECKPOINT_NAME

TORCHRUN_COMMAND = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN_COMMAND += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def test_ranks_synchronise_weights(tmp_path):
    (tmp_path / "steps.py").write_text(f"""
import torch
from pathlib import Path
from unrain.lab.data.inputs import Batch
from unrain.lab.train.recipe import read_recipe
from unrain.lab.train.process_group import ProcessGroup, join_process_group
from unrain.lab.train.trainer import Trainer

def train_steps(group, seed):
    trainer = Trainer(read_recipe(Path({str(RECIPE_PATH)!r})), group)
    torch.manual_seed(seed)
    for _ in range(3):
        rainy, clean = ({{"mosaic": torch.rand(2, 1, 32, 32), "picture": torch.rand(2, 3, 32, 32)}}
                        for _ in range(2))
        trainer.step(Batch(rainy, clean, {{}}))
    return sum(p.double().square().sum().item() for p in trainer.network.parameters())

with join_process_group(torch.device("cpu")) as group:
    checksums = [train_steps(each, group.rank) for each in (group, ProcessGroup(group.device))]
    Path(__file__).with_name(str(group.rank)).write_text(str(checksums))
""")
    subprocess.run([*TORCHRUN_COMMAND, tmp_path / "steps.py"], check=True)
    (first_result, rank_0_local_checksum), (second_result, rank_1_local_checksum) = (
        json.loads((tmp_path / rank).read_text()) for rank in "01"
    )
    assert first_result == second_result not in (rank_0_local_checksum, rank_1_local_checksum)


def test_torchrun_resumes_from_checkpoint(tmp_path):
    for seed in range(3):
        unrain.write(to_raw(make_scene(seed=seed)), tmp_path / f"photos/{seed}.jpg")
    arguments = ["train", RECIPE_PATH, tmp_path / "photos", "-o", tmp_path]
    assert invoke_command(*arguments, "--minutes", 0).exit_code == 0
    stdout = subprocess.check_output([*TORCHRUN_COMMAND, "-m", "unrain", *arguments], text=True)
    assert [stdout.count(x) for x in ("on 2 x cpu", "from step 1", "finished")] == [1, 1, 1]
    assert Checkpoint.load(tmp_path / CHECKPOINT_NAME).progress.fraction_done == 1

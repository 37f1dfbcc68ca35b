"""The training state of one network: its optimiser, moving average and checkpoints."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from unrain.lab.checkpoint import Checkpoint, Progress, check_tensors
from unrain.lab.data.inputs import Batch
from unrain.lab.nets.build import build_network
from unrain.lab.nets.encoding import encode_input, select_target
from unrain.lab.nets.network import Network, Tensors
from unrain.lab.recipe import Recipe
from unrain.lab.train.cuda_graph import GraphedStep
from unrain.lab.train.muon import Muon
from unrain.lab.train.process_group import ProcessGroup
from unrain.lab.train.soap import Soap

_AVERAGED_STEPS = 300


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class _LossModule(nn.Module):
    """Returns the loss from `forward`, since DDP reduces only the gradients of that method."""

    def __init__(self, network: Network, floor: float) -> None:
        super().__init__()
        self.network, self._floor = network, floor

    def forward(self, encoded: Tensors, rain: Tensors, guides: Tensors) -> Tensor:
        return self.network.compute_loss(encoded, rain, guides, self._floor)


class Trainer:
    def __init__(self, recipe: Recipe, group: ProcessGroup) -> None:
        self.progress, device = Progress(recipe=recipe), group.device
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.network = build_network(recipe.network)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if recipe.freeze_trunk:
            for name, parameter in self.network.named_parameters():
                parameter.requires_grad_(name.split(".")[1] in recipe.batch)
        self.average = copy.deepcopy(self.network).requires_grad_(False).eval()
        named_weights = [
            (name, x) for name, x in self.network.named_parameters() if x.requires_grad
        ]
        optimiser = Muon if recipe.optimiser == "muon" else Soap
        self._optimiser = optimiser(named_weights, recipe.weight_decay)
        self._step_number, self._learning_rate = (torch.zeros((), device=device) for _ in range(2))
        self._run_step: Callable[[Batch], Tensor] = self._update_weights
        if device.type == "cuda" and optimiser is Muon and group.size == 1:
            self._run_step = GraphedStep(self._update_weights)
        self._ema_tensors = [
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.average, self.network)
        ]
        self._loss: nn.Module = _LossModule(self.network, recipe.loss_floor)
        if group.size > 1:
            self._loss = DistributedDataParallel(self._loss)
        self._device = device
        is_auto = recipe.precision == "auto"
        self.bfloat16 = _has_fast_bfloat16(device) if is_auto else recipe.precision == "bfloat16"

    def step(self, batch: Batch) -> Tensor:
        """Update the weights from `batch`, and return its loss."""
        progress, recipe = self.progress, self.progress.recipe
        decay = (1 - progress.fraction_done) / recipe.decay_share
        progress.step += 1
        rate = recipe.learning_rate * min(progress.step / recipe.warmup_steps, 1, decay)
        self._step_number.fill_(progress.step)
        self._learning_rate.fill_(rate)
        loss = self._run_step(batch)
        weight = 1 / min(1 + progress.step / 10, _AVERAGED_STEPS)
        update_average = get_ema_multi_avg_fn(1 - weight)  # type: ignore[no-untyped-call]
        update_average(*self._ema_tensors, None)
        return loss

    def _update_weights(self, batch: Batch) -> Tensor:
        rainy = {kind: encode_input(kind, values) for kind, values in batch.rainy.items()}
        clean = {kind: encode_input(kind, values) for kind, values in batch.clean.items()}
        rain = {kind: select_target(kind, rainy[kind] - clean[kind]) for kind in clean}
        self.network.zero_grad()
        with self._make_autocast():
            loss: Tensor = self._loss(rainy, rain, batch.guides)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        self._optimiser.step(self._step_number, self._learning_rate)
        return loss.detach()

    def score_false_positives(self, pictures: Tensor) -> Tensor:
        """Return the mean square of the averaged network's output for each clean picture."""
        with self._make_autocast():
            rain: Tensor = self.average({"picture": pictures})["picture"]
        return rain.square().mean((1, 2, 3))

    def _make_autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, self.bfloat16, cache_enabled=False)

    def copy_weights(self, source_network: Network) -> None:
        self.network.copy_weights(source_network)
        self.average.copy_weights(source_network)

    def make_checkpoint(self) -> Checkpoint:
        networks = self.network.state_dict(), self.average.state_dict()
        return Checkpoint(self.progress, *networks, self._optimiser.state)

    def resume(self, checkpoint: Checkpoint) -> None:
        """Take the state of `checkpoint`. Raises `ModelError` if its tensors do not fit."""
        check_tensors(checkpoint.network, self.network.state_dict(), "network")
        check_tensors(checkpoint.average, self.average.state_dict(), "average")
        check_tensors(checkpoint.optimiser, self._optimiser.state, "optimiser")
        self.progress = checkpoint.progress.model_copy(update={"recipe": self.progress.recipe})
        self.network.load_state_dict(checkpoint.network)
        self.average.load_state_dict(checkpoint.average)
        for name, tensor in self._optimiser.state.items():
            tensor.copy_(checkpoint.optimiser[name])

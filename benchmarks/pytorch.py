"""PyTorch's side: fused Adam, tensors kept on the device, no DataLoader, members batched."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks import workloads as w

Job = Callable[[], str]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(array, dtype=torch.float32, device=DEVICE)


def _mlp(widths: Sequence[int], activation: Any = nn.ReLU, dropout: float = 0.0) -> nn.Module:
    layers: list[nn.Module] = []
    for depth, (before, after) in enumerate(itertools.pairwise(widths[:-1])):
        layers += [nn.Dropout(dropout)] if depth and dropout else []
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1])).to(DEVICE)


def _batches(rows: w.Rows, epochs: int, size: int) -> Iterator[Any]:
    x, y = _tensor(rows.x), _tensor(rows.y)
    for _ in range(epochs):
        order = torch.randperm(len(y), device=DEVICE)
        yield from zip(x[order].split(size), y[order].split(size), strict=True)


def _step(optimizer: Any, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _squared(out: Any, y: Any) -> Any:
    return nn.functional.mse_loss(out[:, 0], y)


def _nll(out: Any, y: Any, power: float = 1.0) -> Any:
    log_std = out[..., 1] * power if power != 1 else out[..., 1]
    return (log_std + 0.5 * ((y - out[..., 0]) * torch.exp(-log_std)) ** 2).mean()


def _train(net: Any, loss: Any, batches: Iterator[Any], rate: float = w.RATE) -> Any:
    optimizer = torch.optim.Adam(net.parameters(), rate, fused=True)
    for x, y in batches:
        _step(optimizer, loss(net(x), y))
    return net


@torch.no_grad()
def _mean(net: Any, rows: w.Rows, passes: int = 1) -> np.ndarray:
    return net(_tensor(rows.x_test).expand(passes, -1, -1))[..., 0].mean(0).cpu().numpy()


def _concrete(
    rows: w.Rows, head: int, loss: Any, dropout: float = 0, epochs: int = w.EPOCHS
) -> Any:
    torch.manual_seed(0)
    net = _mlp((8, *w.HIDDEN, head), dropout=dropout)
    return _train(net, loss, _batches(rows, epochs, w.BATCH))


def one_network() -> Job:
    """The concrete recipe."""
    rows = w.concrete()
    return lambda: w.mse(_mean(_concrete(rows, 2, _nll), rows), rows)


def ensemble() -> Job:
    """Ten members in batched products, each with its own order of rows."""
    rows = w.concrete()

    def job() -> str:
        torch.manual_seed(0)
        x, y = _tensor(rows.x), _tensor(rows.y)
        layers = [
            [
                ((torch.rand(w.MEMBERS, n, b, device=DEVICE) * 2 - 1) / a**0.5).requires_grad_()
                for n in (a, 1)
            ]
            for a, b in itertools.pairwise((8, *w.HIDDEN, 2))
        ]

        def forward(h: torch.Tensor) -> torch.Tensor:
            for kernel, bias in layers[:-1]:
                h = torch.baddbmm(bias, h, kernel).relu_()
            return torch.baddbmm(layers[-1][1], h, layers[-1][0])

        optimizer = torch.optim.Adam(itertools.chain(*layers), w.RATE, fused=True)
        for _ in range(w.EPOCHS):
            for part in torch.rand(w.MEMBERS, len(y), device=DEVICE).argsort(1).split(w.BATCH, 1):
                _step(optimizer, w.MEMBERS * _nll(forward(x[part]), y[part]))
        return w.mse(_mean(forward, rows, w.MEMBERS), rows)

    return job


def small_network() -> Job:
    """10-20-20-1, batch 20, 1,000 epochs."""
    rows = w.smooth(1_000)

    def job() -> str:
        torch.manual_seed(0)
        net = _mlp((10, 20, 20, 1), nn.Tanh)
        for parameter in net.parameters():
            (nn.init.xavier_uniform_ if parameter.ndim == 2 else nn.init.zeros_)(parameter)  # type: ignore[operator]
        return w.mse(_mean(_train(net, _squared, _batches(rows, 1_000, 20), 0.01), rows), rows)

    return job


def mc_dropout(masks: str = "row") -> Job:
    """Prediction only, in chunks that stay in the cache, with a mask for each "row" or "pass"."""
    trained, x = _concrete(w.concrete(), 1, _squared, w.DROPOUT, epochs=300), w.many_rows()

    def with_shared_masks(h: torch.Tensor) -> torch.Tensor:
        for layer in trained:
            h = h * layer(torch.ones_like(h[:1])) if isinstance(layer, nn.Dropout) else layer(h)
        return h

    net = trained if masks == "row" else with_shared_masks

    @torch.inference_mode()
    def job() -> str:
        chunks = _tensor(x).split(2_048 if DEVICE == "cpu" else len(x))
        passes = (torch.stack([net(chunk) for _ in range(w.PASSES)]) for chunk in chunks)
        return f"mean std {torch.cat([p.std(0, correction=0) for p in passes]).mean():.3f}"

    return job


def _ppo(rows: w.Rows) -> Any:
    net = _mlp((8, *w.HIDDEN, 3))
    optimizer = torch.optim.Adam(net.parameters(), w.RATE, fused=True)

    def heads(x: torch.Tensor) -> tuple[Any, torch.Tensor]:
        mean, raw, value = net(x).split(1, 1)
        return torch.distributions.Normal(mean, (5 * raw.tanh()).exp(), validate_args=False), value

    for x, y in _batches(rows, w.EPOCHS, w.BATCH):
        for update in range(2):
            policy, value = heads(x)
            if not update:
                with torch.no_grad():
                    action = policy.loc + policy.scale * torch.randn(len(y), 100, device=DEVICE)
                    old, reward = policy.log_prob(action), -((action - y[:, None]) ** 2)
                    gain = reward - value
                    gain, goal = (gain - gain.mean()) / gain.std(), reward.mean(1, keepdim=True)
            ratio = (policy.log_prob(action) - old).exp()
            clipped = -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
            _step(optimizer, clipped + (0.5 * (value - goal) ** 2 - 0.9 * policy.entropy()).mean())
    return net


def study() -> Job:
    """The five published methods, one seed, without tables or plots."""

    def job() -> str:
        rows = w.concrete()
        losses = [(1, _squared), (2, _nll), (2, lambda out, y: _nll(out, y, 0.5))]
        means = [_mean(_concrete(rows, head, loss), rows) for head, loss in losses]
        means.append(_mean(_concrete(rows, 1, _squared, w.DROPOUT), rows, w.PASSES))
        means.append(_mean(_ppo(rows), rows))
        return f"MSE {np.mean((np.array(means) - rows.y_test) ** 2):.4f}"

    return job


def gp(rows: int | None = None) -> Job:
    """GPyTorch in float64, with exact Cholesky solves and L-BFGS."""
    import gpytorch

    x, y = map(torch.as_tensor, w.smooth(rows)[:2] if rows else w.whole_concrete())
    y = (y - y.mean()) / y.std(correction=0)

    class Exact(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=x.shape[1])
            matern.lengthscale, self.likelihood.noise = x.shape[1] ** 0.5 * x.std(0), 0.1
            self.kernel = gpytorch.kernels.ScaleKernel(matern)

        def forward(self, x: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    def job() -> str:
        model = Exact().double()
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.LBFGS(
            model.parameters(), max_iter=100, tolerance_change=2e-6, line_search_fn="strong_wolfe"
        )
        losses = []

        def closure() -> torch.Tensor:
            optimizer.zero_grad()
            losses.append(-evidence(model(x), y))
            losses[-1].backward()
            return losses[-1]

        with gpytorch.settings.max_cholesky_size(len(y) + 1):
            optimizer.step(closure)
        return f"LML {-min(losses).item() * len(y):.2f}"

    return job

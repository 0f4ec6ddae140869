"""A noisy quantum layer inside a plain torch model and training loop, on the two-moons data."""

import torch
from sklearn.datasets import make_moons
from torch import nn

import hybridqnn as hq


def main() -> tuple[float, float]:
    torch.manual_seed(0)
    points, labels = (
        torch.tensor(each, dtype=torch.float32) for each in make_moons(200, noise=0.1, random_state=0)
    )

    circuit = hq.templates.hardware_efficient(n_qubits=3, n_layers=3, encoding="reupload")
    qnn = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.Depolarizing(0.02)))
    model = nn.Sequential(nn.Linear(2, 3), qnn, nn.Linear(3, 1), nn.Flatten(0))

    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.05), []
    for _ in range(100):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(points), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    spectrum = hq.qfim_spectrum(qnn, model[0](points[0]))
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}; QFIM rank {hq.rank(spectrum)} of {len(spectrum)}")
    return losses[0], losses[-1]


if __name__ == "__main__":
    main()

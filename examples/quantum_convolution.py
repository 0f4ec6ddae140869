"""A quantum convolution: one noisy 4-qubit layer applied to every 2×2 patch of scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import hybridqnn as hq


class QuantumConvolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        circuit = hq.templates.hardware_efficient(n_qubits=4, n_layers=2, encoding="angle")
        self.qnn = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(0.05)))

    def forward(self, images: Tensor) -> Tensor:
        """(batch, height, width) to (batch, height / 2, width / 2, 4): a layer keeps all leading axes."""
        patches = images.unfold(1, 2, 2).unfold(2, 2, 2).flatten(3)
        return self.qnn(torch.pi * patches)


def main() -> tuple[float, float]:
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16, dtype=torch.float32), torch.tensor(digits.target)
    model = nn.Sequential(QuantumConvolution(), nn.Flatten(), nn.Linear(64, 10))

    def held_out_loss() -> float:
        with torch.no_grad():
            return nn.functional.cross_entropy(model(images[1400:]), labels[1400:]).item()

    optimizer, before = torch.optim.Adam(model.parameters(), lr=0.03), held_out_loss()
    for _ in range(5):
        for rows in torch.randperm(1400).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()

    after = held_out_loss()
    print(f"held-out loss {before:.3f} -> {after:.3f}")
    return before, after


if __name__ == "__main__":
    main()

"""python train.py fit --config configs/digits.yaml"""

import os

# Read when torch loads. Its threads otherwise spin while they wait, and two trainings then stall each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

from hybridqnn.cli import main  # noqa: E402

if __name__ == "__main__":
    main()

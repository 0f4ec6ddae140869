"""python train.py fit --config configs/digits.yaml"""

from hybridqnn.cli import main

if __name__ == "__main__":
    main()

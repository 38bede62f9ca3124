"""See `python train.py --help`."""

from focality.cli.train import main

if __name__ == "__main__":
    main()

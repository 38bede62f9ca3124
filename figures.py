"""See `python figures.py --help`."""

from focality.cli.figures import main

if __name__ == "__main__":
    main()

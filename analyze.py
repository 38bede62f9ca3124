"""See `python analyze.py --help`."""

from focality.cli.analyze import main

if __name__ == "__main__":
    main()

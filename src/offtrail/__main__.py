"""`python -m offtrail`."""

from offtrail.cli import main

if __name__ == "__main__":
    main()

"""``python -m mesoq``: the same as the ``mesoq`` command."""

from mesoq.cli import main

if __name__ == "__main__":
    main()

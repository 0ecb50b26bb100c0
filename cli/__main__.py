"""`python -m eigenhouse.cli`."""

from eigenhouse.cli import main

main()

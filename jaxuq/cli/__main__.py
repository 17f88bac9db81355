"""`python -m jaxuq.cli`, for where the script is not on the path."""

from jaxuq.cli.main import main

main()

"""`python -m marl_nb` is the `marl-nb` command."""

import sys

from marl_nb.cli.commands import main

sys.exit(main())

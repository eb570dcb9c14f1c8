import sys

from degman_core.cli import main

sys.exit(main())

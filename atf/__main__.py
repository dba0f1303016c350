"""``python -m atf``."""

from atf._cli import main

raise SystemExit(main())

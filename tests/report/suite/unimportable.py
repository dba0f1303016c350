"""A module that fails while it is imported, after it has used its cluster."""

import atf

atf.run_command("echo while importing; false", fatal=True)

"""The ``atf`` command."""

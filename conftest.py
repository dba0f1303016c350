"""Shared by testsuite/ and tests/. The atf plugin itself loads through its entry point."""

pytest_plugins = ["pytester"]

version: 1

required:
  - test_passes
  - test: test_skips
    versions: ">=26.11"

known_failures:
  - test: test_release.py::test_fails
    ticket: 7
    versions: "<26.05.6"
    symptom: the wrong GPU

allowed_skips:
  - test: test_skips
    reason: switch/lua

reruns: 1
flaky: inconclusive

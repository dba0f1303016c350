site_name: slurm-atf
site_description: A pytest plugin for integration tests of Slurm clusters
site_dir: build/manual
use_directory_urls: false
strict: true

nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - how-to/gate.md
      - how-to/ticket.md
      - how-to/builds.md
      - how-to/real-cluster.md
      - how-to/acceptance-suite.md
      - how-to/site-twin.md
      - how-to/upgrade.md
      - how-to/clock.md
      - how-to/clients.md
      - how-to/speed.md
      - how-to/migrate.md
  - Reference:
      - reference/fixtures.md
      - reference/commands.md
      - The cluster:
          - reference/cluster.md
          - reference/jobs.md
          - reference/nodes.md
          - reference/partitions.md
          - reference/reservations.md
          - reference/config.md
          - reference/daemons.md
          - reference/logs.md
          - reference/hooks.md
          - reference/faults.md
          - reference/accounting.md
          - reference/rest.md
          - reference/hosts.md
          - reference/clock.md
          - reference/errors.md
          - reference/config-files.md
      - Sandboxes:
          - reference/builds.md
          - reference/sandbox.md
          - reference/site.md
          - reference/services.md
          - reference/cgroups.md
      - Other clusters:
          - reference/atf-yaml.md
          - reference/backends.md
          - reference/recovery.md
      - Results:
          - reference/verdicts.md
          - reference/evidence.md
          - reference/health.md
      - SchedMD's interface:
          - reference/flat-functions.md
          - reference/flat-api.md
          - reference/flat-differences.md
  - Explanation:
      - explanation/life-cycle.md
      - explanation/failures.md
      - explanation/safety.md
      - architecture.md
  - support.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from the network.

extra_css:
  - style.css

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - toc:
      permalink: true

hooks:
  - scripts/manual.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [griffe_sphinx]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

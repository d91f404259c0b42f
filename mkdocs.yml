site_name: orthostat
theme: readthedocs
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/entry_points.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
nav:
  - index.md
  - formulas.md
  - classes.md
  - inference.md
  - trials.md
  - outcomes.md
  - instruments.md
  - fixed-effects.md
  - did.md
  - policies.md
  - losses.md
  - reports.md
  - command-line.md
  - scale.md
  - methods.md
  - benchmarks.md
  - limits.md
  - peers.md
  - api.md
  - contributing.md

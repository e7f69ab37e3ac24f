# The same tools and versions as CI. `make lint` installs them.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        types_or: [python, jupyter]
        pass_filenames: false

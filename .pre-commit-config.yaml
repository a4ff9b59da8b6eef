# The tools are those in .venv, which `make lint` installs, so the hooks agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: imports
        name: direction of imports
        entry: .venv/bin/lint-imports
        language: system
        files: ^pyg_setpool/
        pass_filenames: false

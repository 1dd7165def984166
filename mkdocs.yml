# Build with `zensical build --strict`, from the `docs` extra.
site_name: jaxreg
site_description: Linear, polynomial, ridge, lasso and elastic-net regression on JAX

nav:
  - index.md
  - Guides:
      - estimators.md
      - choosing-alpha.md
      - moving.md
      - solvers.md
      - descents.md
      - differentiation.md
      - extending.md
      - inference.md
      - streams.md
      - datasets.md
      - devices.md
      - command-line.md
      - plots.md
      - saving.md
  - Reference:
      - mathematics.md
      - api.md
      - benchmarks.md
      - architecture.md

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "!^(as_pytree|check_penalty|constant_curvature|only_target|unwrap)$"]
            merge_init_into_class: true

site_name: bayesglm
site_description: Bayesian generalized linear models

theme: readthedocs
extra_css: [tables.css]

nav:
  - index.md
  - tutorial.md
  - coming-from.md
  - Models:
      - formulas.md
      - families.md
      - groups.md
      - parts.md
      - smooths.md
      - priors.md
      - sampling.md
      - large-data.md
  - Using a result:
      - results.md
      - errors.md
      - checking.md
      - plots.md
      - pymc.md
  - Reference:
      - command.md
      - api.md
      - file-format.md
      - limits.md
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight: { use_pygments: false }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

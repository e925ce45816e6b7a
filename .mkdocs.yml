site_name: cpmkit
site_description: Learn the best matching, route or ranking from limited feedback.
docs_dir: docs
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 90
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - tutorial.md
  - How-to:
      - crowdsourcing.md
      - routing.md
      - ranking.md
      - models.md
      - daily-job.md
      - evidence.md
      - serving.md
      - experiments.md
      - plugins.md
  - Reference:
      - problems.md
      - feedback.md
      - situations.md
      - rules.md
      - backends.md
      - learners.md
      - stochastic.md
      - adversarial.md
      - finite-games.md
      - studies.md
      - commands.md
      - files.md
      - limits.md
      - api.md
      - changelog.md
      - architecture.md
      - contributing.md
  - Measurements:
      - results.md
      - options.md
      - published-figures.md
      - rates.md
      - benchmarks.md

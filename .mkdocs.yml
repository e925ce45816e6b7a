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
            # Beside private names, those that only cpmkit's own packages call.
            filters:
              - "!^_"
              - "!^(arguments_beside|ascends|changes_from|constructor_arguments|has_best|has_formulation|loaded_model)$"
              - "!^(objective_of|sum_limits_state|trip_number|whole_formulation|why_infeasible|with_changes)$"
              - "!^(with_sum_limits|fits|geometry|places|set_trip|sides|supply_for|build_on_shared)$"
              - "!^(in_order|least_within|losses|under|without_objective|never_gains|ordered_by|remade|shown)$"
              - "!^(check_fit|draw_block|draw_trip|likely_range|ordered_for)$"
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
      - forecasts.md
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

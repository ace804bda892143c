# Read by Zensical, in the folder that build.py stages.
site_name: jaxwrap
use_directory_urls: false # so that it opens from disk
extra_css: [style.css]

theme:
  font: false # nothing is fetched
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [fences.py]
            filters:
              - "!^_"
              # What only the library's own stages call.
              - "!^(of|then|rebuilt|given|jitted|cached|around|reset_masked|overrides_restart)$"
              - "!^(inheriting|arguments|links|as_deployed|wrap|without_env|spanning|table)$"
            line_length: 84
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true

nav:
  - index.md
  - Learn:
      - getting-started.md
      - concepts.md
      - Notebooks:
          - Tour: notebooks/1-tour.md
          - Robot: notebooks/2-robot.md
          - Pixels: notebooks/3-pixels.md
          - Training: notebooks/4-training.md
      - Examples: examples/README.md
  - Jobs:
      - varying.md
      - agents.md
      - Robots: robots.md
      - Demonstrations: cloning.md
      - simulators.md
      - adapters.md
      - Trainers: trainers.md
      - Saving and deploying: storage.md
      - Writing your own: writing.md
      - Looking at it: display.md
      - checks.md
  - Look up:
      - catalogue.md
      - API reference:
          - Overview: reference.md
          - Envs: reference/core.md
          - Pipelines: reference/pipeline.md
          - Transforms: reference/transforms.md
          - Stages: reference/stages.md
          - Running: reference/run.md
          - Suites: reference/suites.md
          - Clients: reference/clients.md
          - Checks: reference/checks.md
          - Plots: reference/plot.md
          - Spaces: reference/spaces.md
          - Trees: reference/tree.md
      - migrating.md
      - performance.md
      - CHANGELOG.md
      - contributing.md

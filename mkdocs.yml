site_name: offtrail
site_description: Exploration for reinforcement learning
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/advice.md
      - how-to/integrations.md
      - how-to/choosing.md
      - how-to/robot.md
      - how-to/demonstration.md
      - how-to/crashes.md
      - how-to/other-packages.md
      - how-to/sweeps.md
      - how-to/reports.md
      - how-to/write-your-own.md
      - how-to/from-rlexplore.md
  - Methods:
      - methods/frontier.md
      - methods/bonuses.md
      - methods/search.md
      - methods/search-training.md
      - methods/poter.md
      - methods/self-imitation.md
      - methods/agents.md
      - methods/goals.md
  - Results:
      - results/method.md
      - results/yardstick.md
      - results/papers.md
      - results/grids.md
      - results/ablation.md
      - results/speed.md
  - Reference:
      - reference/training.md
      - reference/evaluation.md
      - reference/policies.md
      - reference/rewards.md
      - reference/gpu.md
      - reference/spaces.md
      - reference/envs.md
      - reference/suites.md
      - reference/presets.md
      - reference/glossary.md
      - reference/api.md
      - reference/architecture.md
      - reference/contributing.md
  - changelog.md

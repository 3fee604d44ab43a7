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
      - advice.md
      - how-to/robot.md
      - how-to/demonstration.md
      - how-to/crashes.md
  - Bonuses:
      - Which bonus should I use?: choosing.md
      - integrations.md
      - rewards/index.md
      - weight.md
      - rewards/mixes.md
      - rewards/many-envs.md
      - rewards/write-your-own.md
      - rewards/from-rlexplore.md
  - Methods:
      - rewards/frontier.md
      - rewards/noveld.md
      - rewards/count.md
      - rewards/rnd.md
      - rewards/icm.md
      - rewards/disagreement.md
      - rewards/pseudocounts.md
      - rewards/ngu.md
      - rewards/ride.md
      - rewards/re3.md
      - rewards/e3b.md
      - rewards/deir.md
      - rewards/etd.md
      - rewards/cfn.md
      - rewards/drnd.md
      - poter.md
      - self-imitation.md
  - Search:
      - search.md
      - search-training.md
      - traps.md
  - The trainer:
      - training.md
      - evaluation.md
      - diagnosis.md
      - customising.md
      - export.md
      - agents.md
      - goals.md
      - spaces.md
      - minigrid.md
      - mazes.md
      - suites.md
      - other-packages.md
      - presets.md
      - sweeps.md
      - reports.md
  - Measurements:
      - yardstick.md
      - results.md
      - ablation.md
      - speed.md
      - study.md
  - Reference:
      - glossary.md
      - api.md
      - architecture.md
      - contributing.md
      - changelog.md

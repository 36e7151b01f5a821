# The manual's website. `make docs` builds it with Zensical, which reads this format.
site_name: ctpsrl
site_description: Better decisions from confounded logs
site_dir: build/site
# Links then also work when the pages are opened as files.
use_directory_urls: false
exclude_docs: tools/
extra_css: [stylesheet.css]

theme:
  # Web fonts would be fetched from another site.
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

markdown_extensions:
  - attr_list
  - tables
  - toc: {permalink: true, toc_depth: 4}
  - pymdownx.highlight
  - pymdownx.snippets: {check_paths: true}
  - pymdownx.superfences:
      custom_fences:
        - {name: math, class: equation, format: !!python/name:equations.to_mathml ""}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [service, client]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home:
      - index.md
      - glossary.md
      - Changelog: changelog.md
  - Tutorials:
      - tutorials/first-launch.md
      - tutorials/library.md
      - tutorials/targeting.md
      - tutorials/episodes.md
  - How-to guides:
      - how-to/install.md
      - how-to/import-logs.md
      - how-to/use-spark-and-sql.md
      - how-to/compare-policies.md
      - how-to/limit-hidden-bias.md
      - how-to/target-customers.md
      - how-to/use-the-library.md
      - how-to/use-the-client.md
      - how-to/use-other-languages.md
      - how-to/use-features.md
      - how-to/launch-an-agent.md
      - how-to/forecast-a-launch.md
      - how-to/limit-an-agent.md
      - how-to/report-rewards.md
      - how-to/handle-changes.md
      - how-to/use-the-dashboard.md
      - how-to/run-in-production.md
      - how-to/run-in-containers.md
      - how-to/back-up-and-upgrade.md
      - how-to/erase-a-customer.md
      - how-to/run-simulations.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - reference/http.md
      - reference/api.md
      - reference/flags.md
      - reference/problems.md
      - reference/logs.md
      - reference/files.md
      - reference/uploads.md
      - reference/report.md
      - reference/segments.md
      - reference/rules.md
      - reference/policies.md
      - reference/audit.md
      - reference/agents.md
      - reference/configuration.md
      - reference/errors.md
      - reference/limits.md
      - reference/domains.md
  - Explanation:
      - explanation/bounds.md
      - explanation/differences.md
      - explanation/estimates.md
      - explanation/episodes.md
      - explanation/targeting.md
      - explanation/learning.md
      - explanation/budgets.md
      - explanation/forecast.md
      - explanation/reliability.md
      - explanation/coverage.md
      - explanation/regret.md
      - explanation/features-benchmark.md
      - explanation/episodes-benchmark.md
      - explanation/performance.md
      - explanation/architecture.md

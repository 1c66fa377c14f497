site_name: cifjax
site_description: Information geometry for binary data, in JAX
site_dir: build/site
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            extensions: [docs/fences.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials: [getting-started.md, research.md]
  - Guides for data:
      [files.md, levels.md, methods.md, selection.md, designs.md, analysis.md, questions.md, report.md, landscape.md,
       large.md, hidden.md, coming-from.md]
  - Guides for research:
      [models.md, geometry.md, natural-gradient.md, coding.md, families.md, estimators.md, sweeps.md]
  - The ideas: [ideas.md, mathematics.md, reproduction.md, algorithms.md]
  - Reference: [glossary.md, commands.md, limits.md, formats.md, performance.md, api.md, upgrading.md]
  - The project: [contributing.md, architecture.md]

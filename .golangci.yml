version: "2"

run:
  build-tags: [lab, release]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocognit
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        core-is-pure:
          files: ["**/idset/*.go", "**/placement/*.go", "**/placement/*/*.go", "**/internal/decide/*.go", "!$test"]
          deny:
            - {pkg: os, desc: a decision reads no file}
            - {pkg: time, desc: a decision reads no clock}
            - {pkg: log, desc: a decision logs nothing}
            - {pkg: math/rand, desc: a decision is deterministic}
            - {pkg: k8s.io, desc: the core has no Kubernetes types}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/berth/berth]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

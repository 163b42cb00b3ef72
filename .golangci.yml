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
          files: ["**/idset/*.go", "**/placement/*.go", "**/placement/*/*.go", "!$test"]
          deny:
            - {pkg: os, desc: a decision reads no file}
            - {pkg: time, desc: a decision reads no clock}
            - {pkg: log, desc: a decision logs nothing}
            - {pkg: math/rand, desc: a decision is deterministic}
            - {pkg: k8s.io, desc: the core has no Kubernetes types}
        # Imports point only upwards in the table of docs/architecture.md. Each rule
        # names a layer, and exempts it and the layers that follow.
        commands:
          files:
            - "!$test"
            - &tools "!${config-path}/{cmd,deploy,test,internal/runtimetest,internal/scenario,internal/twin}/**"
            - "!${config-path}/internal/cli/**"
          deny:
            - pkg: github.com/berth/berth/internal/cli
        daemon:
          files:
            - "!$test"
            - *tools
            - "!${config-path}/internal/{cli,daemon,nrt,doctor}/**"
          deny:
            - pkg: github.com/berth/berth/internal/daemon
            - pkg: github.com/berth/berth/internal/nrt
            - pkg: github.com/berth/berth/internal/doctor
        adapters:
          files:
            - "!$test"
            - *tools
            - "!${config-path}/internal/{cli,daemon,nrt,doctor,nri,cri,apiserver,podresources,metrics,audit,render}/**"
          deny:
            - pkg: github.com/berth/berth/internal/nri
            - pkg: github.com/berth/berth/internal/cri
            - pkg: github.com/berth/berth/internal/apiserver
            - pkg: github.com/berth/berth/internal/podresources
            - pkg: github.com/berth/berth/internal/metrics
            - pkg: github.com/berth/berth/internal/audit
            - pkg: github.com/berth/berth/internal/render
        writers:
          files:
            - "!$test"
            - *tools
            - "!${config-path}/internal/{cli,daemon,nrt,doctor,nri,cri,apiserver,podresources,metrics,audit,render,launch}/**"
            - "!${config-path}/device/host/**"
            - "!${config-path}/*.go"
          deny:
            - pkg: github.com/berth/berth$
            - pkg: github.com/berth/berth/device/host
            - pkg: github.com/berth/berth/internal/launch
        around-the-decision:
          files:
            - "!$test"
            - *tools
            - "!${config-path}/internal/{cli,daemon,nrt,doctor,nri,cri,apiserver,podresources,metrics,audit,render,launch,ledger,devices,cdi,deviceplugin,workload,replay,explain,fleet,compromise}/**"
            - "!${config-path}/{device/host,kube}/**"
            - "!${config-path}/*.go"
          deny:
            - pkg: github.com/berth/berth/kube
            - pkg: github.com/berth/berth/internal/ledger
            - pkg: github.com/berth/berth/internal/devices
            - pkg: github.com/berth/berth/internal/cdi
            - pkg: github.com/berth/berth/internal/deviceplugin
            - pkg: github.com/berth/berth/internal/workload
            - pkg: github.com/berth/berth/internal/replay
            - pkg: github.com/berth/berth/internal/explain
            - pkg: github.com/berth/berth/internal/fleet
            - pkg: github.com/berth/berth/internal/compromise
        decision:
          files:
            - "!$test"
            - *tools
            - "!${config-path}/internal/{cli,daemon,nrt,doctor,nri,cri,apiserver,podresources,metrics,audit,render,launch,ledger,devices,cdi,deviceplugin,workload,replay,explain,fleet,compromise}/**"
            - "!${config-path}/{device/host,kube,placement}/**"
            - "!${config-path}/*.go"
          deny:
            - pkg: github.com/berth/berth/placement
        machine-and-kernel:
          files:
            - "!$test"
            - *tools
            - "!${config-path}/internal/{cli,daemon,nrt,doctor,nri,cri,apiserver,podresources,metrics,audit,render,launch,ledger,devices,cdi,deviceplugin,workload,replay,explain,fleet,compromise,proc,isolation}/**"
            - "!${config-path}/{device/host,kube,placement,topology,cgroup}/**"
            - "!${config-path}/*.go"
          deny:
            - pkg: github.com/berth/berth/topology
            - pkg: github.com/berth/berth/cgroup
            - pkg: github.com/berth/berth/internal/proc
            - pkg: github.com/berth/berth/internal/isolation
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

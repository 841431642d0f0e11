version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # After a commit or a failure there is nothing left to learn from it.
        - (*database/sql.Tx).Rollback
    govet:
      enable:
        - nilness
        - unusedwrite
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing
    rules:
      # Tests take t first, and check that errors come back unwrapped.
      - path: _test\.go
        linters: [errorlint]
      - path: _test\.go
        linters: [revive]
        text: context-as-argument
      # A deferred Unlock is the safety net behind one whose result is checked.
      - linters: [errcheck]
        source: defer lock\.Unlock\(\) // in case of a panic
      # Callbacks and interface methods read better with their parameters named.
      - linters: [revive]
        text: unused-parameter

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/lockkit/lockkit

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

version: "2"

run:
  tests: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose # an open response body leaks its connection
    - depguard # imports run one way; see below
    - errorlint # errors are wrapped, so == and type assertions miss them
    - misspell # messages and comments are part of the product
    - noctx # every call to a server must be cancellable
    - nolintlint # an exception names its linter and gives its reason
    - rowserrcheck # an unchecked rows.Err turns a failed scan into a short one
    - sqlclosecheck # open rows hold a connection
    - unconvert # a needless conversion hides the ones that matter
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Each layer imports only those below it; docs/architecture.md draws them. Tests may reach up.
      rules:
        base:
          files: ["${base-path}/events/**", "${base-path}/internal/base/**", "!$test"]
          list-mode: lax
          allow: [github.com/crossfade/crossfade/internal/base/]
          deny: &project
            - {pkg: github.com/crossfade/crossfade/, desc: "that package lies in a higher layer"}
        contract:
          files: ["${base-path}/repository/driver/**", "${base-path}/internal/state/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/crossfade/crossfade/events$
            - github.com/crossfade/crossfade/internal/base/
            - github.com/crossfade/crossfade/internal/state/
            - github.com/crossfade/crossfade/repository/driver$
          deny: *project
        library:
          files: ["${base-path}/repository/**", "${base-path}/cache/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/crossfade/crossfade/events$
            - github.com/crossfade/crossfade/internal/base/
            - github.com/crossfade/crossfade/internal/state/
            - github.com/crossfade/crossfade/repository
          deny: *project
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Error return value of `.*\.Close` is not checked'

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/crossfade/crossfade]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

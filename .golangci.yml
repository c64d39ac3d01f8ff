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
      # cmd -> internal -> repository/* -> repository -> events. Tests may reach up, to internal/testenv or a back end.
      rules:
        events:
          files: ["${base-path}/events/**", "!$test"]
          deny:
            - {pkg: github.com/crossfade/crossfade/repository, desc: events is the lowest layer}
            - {pkg: github.com/crossfade/crossfade/internal, desc: events is the lowest layer}
        contract:
          files: ["${base-path}/repository/*.go", "!$test"]
          deny:
            - {pkg: github.com/crossfade/crossfade/repository/, desc: the contract knows no back end}
        library:
          files: ["${base-path}/repository/**", "!$test"]
          deny:
            - {pkg: github.com/crossfade/crossfade/internal, desc: other programs import the repositories}
        cache:
          files: ["${base-path}/cache/**", "!$test"]
          list-mode: lax
          allow: [github.com/crossfade/crossfade/repository$, github.com/crossfade/crossfade/events$]
          deny:
            - {pkg: github.com/crossfade/crossfade/, desc: other programs import the cache and choose its back end}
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

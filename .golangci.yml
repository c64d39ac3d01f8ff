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
          files: ["${base-path}/repository/driver/**", "${base-path}/internal/state/**", "${base-path}/internal/corrections/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/crossfade/crossfade/events$
            - github.com/crossfade/crossfade/internal/base/
            - github.com/crossfade/crossfade/internal/state/
            - github.com/crossfade/crossfade/repository/driver$
          deny: *project
        erasure:
          files: ["${base-path}/internal/erasure/*.go", "!$test"]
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
            - github.com/crossfade/crossfade/internal/corrections$
            - github.com/crossfade/crossfade/internal/testenv$ # for repotest
            - github.com/crossfade/crossfade/repository
          deny: *project
        migration:
          files: ["${base-path}/internal/migration/**", "!$test"]
          deny:
            - {pkg: github.com/crossfade/crossfade/internal/intake, desc: the migration needs only the library}
            - {pkg: github.com/crossfade/crossfade/internal/serving, desc: the migration needs only the library}
            - {pkg: github.com/crossfade/crossfade/internal/analytics, desc: the migration needs only the library}
            - {pkg: github.com/crossfade/crossfade/internal/pods, desc: the migration needs only the library}
            - {pkg: github.com/crossfade/crossfade/internal/config, desc: the migration needs only the library}
            - {pkg: github.com/crossfade/crossfade/internal/app, desc: the migration needs only the library}
        intake:
          files: ["${base-path}/internal/intake/**", "${base-path}/internal/config/**", "!$test"]
          deny:
            - {pkg: github.com/crossfade/crossfade/internal/migration, desc: intake knows nothing of phases}
            - {pkg: github.com/crossfade/crossfade/internal/analytics, desc: intake knows nothing of phases}
            - {pkg: github.com/crossfade/crossfade/internal/pods, desc: intake knows nothing of phases}
            - {pkg: github.com/crossfade/crossfade/internal/app, desc: intake knows nothing of phases}
        features:
          files: ["${base-path}/internal/serving/**", "${base-path}/internal/analytics/**", "${base-path}/internal/pods/**", "${base-path}/internal/erasure/eraser/**", "!$test"]
          deny:
            - {pkg: github.com/crossfade/crossfade/internal/app, desc: only commands import the wiring}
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

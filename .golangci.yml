version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck] # transport.Transport is the plainest name
        - name: package-comments
    depguard:
      # Imports run one way: saga, handler, persistence, transport, with correlation beside them.
      rules:
        below-saga:
          files: ["**/handler/**", "**/correlation/**", "**/persistence/**", "**/transport/**", "**/internal/{engine,store,sqldb,wiring}/**", "!$test"]
          deny:
            - { pkg: github.com/sagabus/sagabus/saga, desc: saga is the top layer }
        below-handler:
          files: ["**/correlation/**", "**/persistence/**", "**/transport/**", "**/internal/{engine,store,sqldb,wiring}/**", "!$test"]
          deny:
            - { pkg: github.com/sagabus/sagabus/handler, desc: only saga builds on handler }
        below-persistence:
          files: ["**/transport/**", "!**/transport/sqlqueue/**", "!$test"]
          deny:
            - { pkg: github.com/sagabus/sagabus/persistence, desc: only sqlqueue reaches back to persistence }
            - { pkg: gorm.io, desc: only sqlqueue uses a database }
        workflow-stands-alone:
          files: ["**/saga/workflow/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        no-driver-in-core:
          files:
            - "**/{correlation,handler,persistence,saga,transport}/*.go"
            - "**/saga/{admin,dashboard,workflow}/**"
            - "**/transport/sqlqueue/**"
            - "**/internal/{engine,store,sqldb,wiring}/**"
            - "!$test"
          deny:
            - { pkg: gorm.io/driver, desc: &driver a driver is linked only when the user imports it }
            - { pkg: github.com/jackc/pgx, desc: *driver }
            - { pkg: github.com/mattn/go-sqlite3, desc: *driver }
            - { pkg: github.com/rabbitmq, desc: *driver }
            - { pkg: github.com/sagabus/sagabus/persistence/postgres, desc: *driver }
            - { pkg: github.com/sagabus/sagabus/persistence/sqlite, desc: *driver }
            - { pkg: github.com/sagabus/sagabus/transport/rabbitmq, desc: *driver }
        no-test-library-in-production:
          files:
            - "**/{cmd,correlation,handler,persistence,saga,samples,transport}/**"
            - "**/internal/{engine,store,sqldb,wiring}/**"
            - "!**/{sagatest,transporttest}/**"
            - "!$test"
          deny:
            - { pkg: testing, desc: &tests it would be linked into users' programs }
            - { pkg: go.uber.org/goleak, desc: *tests }
            - { pkg: github.com/sagabus/sagabus/internal/testkit, desc: *tests }

  exclusions:
    presets:
      - std-error-handling # nothing can be done about a failed Close or print
    rules:
      # Only users' documentation needs a comment on every exported name.
      - path: (^|/)(internal|bench|samples|cmd)/
        linters: [revive]
        text: "^exported:"

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

# Run with: .ci/tool golangci-lint run ./...
version: "2"

run:
  relative-path-mode: cfg

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - containedctx
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - gosec
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  settings:
    errcheck:
      check-type-assertions: true
    forbidigo:
      forbid:
        - pattern: ^synctest\.Test$
          msg: use bubble.Run, which does not crash the race detector
    gosec:
      excludes:
        - G104 # Unchecked errors are errcheck's job.
        - G115 # It flags every conversion between integer types.
        - G304 # Opening the paths that the caller names is the job.
    misspell:
      mode: restricted # Comments only: tests hold odd names on purpose.
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allow-types-before: "*testing.T,*testing.B,testing.TB,*rapid.T"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming

    # Imports point one way. Each layer is denied the whole module, and then
    # allowed the layers below it; a trailing $ leaves subpackages out. Tests may
    # import what they like.
    depguard:
      rules:
        ground-floor:
          list-mode: lax
          files: ["${base-path}/internal/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
          deny: &upwards
            - pkg: github.com/quorate/quorate
              desc: imports point one way; see Layout in CONTRIBUTING.md
        lease:
          list-mode: lax
          files: ["${base-path}/lease/*.go", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
          deny: *upwards
        lease-service:
          list-mode: lax
          files: ["${base-path}/lease/leasesvc/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/transport/auth$
          deny: *upwards
        membership:
          list-mode: lax
          files: ["${base-path}/membership/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/lease/leasesvc$
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/internal/
            - github.com/quorate/quorate/transport/auth$
          deny: *upwards
        kv:
          list-mode: lax
          files: ["${base-path}/lease/kv/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/lease/kv$
            - github.com/quorate/quorate/lease/leasesvc$
            - github.com/quorate/quorate/transport/auth$
          deny: *upwards
        lock:
          list-mode: lax
          files: ["${base-path}/lease/lock/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/lease/kv$
          deny: *upwards
        storage-and-transport:
          list-mode: lax
          files: ["${base-path}/storage/**", "${base-path}/transport/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/transport/auth$
            - github.com/quorate/quorate/transport/internal/
          deny: *upwards
        replica: # It knows no service by name.
          list-mode: lax
          files: ["${base-path}/raftnode/internal/{apply,core,env,outside,raftconf,replica,trace}/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/raftnode/internal/apply$
            - github.com/quorate/quorate/raftnode/internal/core$
            - github.com/quorate/quorate/raftnode/internal/env$
            - github.com/quorate/quorate/raftnode/internal/outside$
            - github.com/quorate/quorate/raftnode/internal/raftconf$
            - github.com/quorate/quorate/raftnode/internal/supervisor$ # The environment holds one.
            - github.com/quorate/quorate/raftnode/internal/trace$
            - github.com/quorate/quorate/storage$
          deny: *upwards
        enroll:
          list-mode: lax
          files: ["${base-path}/raftnode/internal/enroll/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/membersvc$
            - github.com/quorate/quorate/raftnode/internal/enroll/fsm$
            - github.com/quorate/quorate/storage$
            - github.com/quorate/quorate/transport$
          deny: *upwards
        state-machines:
          list-mode: lax
          files:
            - "${base-path}/raftnode/internal/{core,enroll/fsm}/**"
            - "${base-path}/internal/{handshake,lockfsm,logmeta,sessionfsm}/**"
            - "!${base-path}/raftnode/internal/core/raftlogger.go" # slog takes a context.
            - "!$test"
          deny:
            - {pkg: context, desc: &pure "a state machine does no I/O, and has no goroutines or locks"}
            - {pkg: crypto/rand, desc: *pure}
            - {pkg: net, desc: *pure}
            - {pkg: os, desc: *pure}
            - {pkg: sync, desc: *pure}
        client: # Without storage, it links no pebble.
          list-mode: lax
          files: ["${base-path}/raftnode/client/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/lease/kv$
            - github.com/quorate/quorate/lease/kv/kvsvc$
            - github.com/quorate/quorate/lease/leasesvc$
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/membersvc$
            - github.com/quorate/quorate/transport$
            - github.com/quorate/quorate/transport/auth$
          deny: *upwards
        raftnode:
          list-mode: lax
          files: ["${base-path}/raftnode/*.go", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/lease/kv$
            - github.com/quorate/quorate/lease/kv/kvsvc$
            - github.com/quorate/quorate/lease/leasesvc$
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/membersvc$
            - github.com/quorate/quorate/raftnode/internal/
            - github.com/quorate/quorate/storage$
            - github.com/quorate/quorate/transport$
            - github.com/quorate/quorate/transport/auth$
          deny: *upwards
        vitals:
          list-mode: lax
          files: ["${base-path}/raftnode/internal/{balance,verdict,vitals}/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/membersvc$
            - github.com/quorate/quorate/raftnode/internal/replica$
            - github.com/quorate/quorate/raftnode/internal/verdict$
          deny: *upwards
        admin:
          list-mode: lax
          files: ["${base-path}/raftnode/admin/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/hostport$
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/membersvc$
            - github.com/quorate/quorate/raftnode$
            - github.com/quorate/quorate/raftnode/client$
            - github.com/quorate/quorate/raftnode/internal/replica$
            - github.com/quorate/quorate/raftnode/internal/verdict$
            - github.com/quorate/quorate/raftnode/internal/vitals$
          deny: *upwards
        supervisors:
          list-mode: lax
          files: ["${base-path}/raftnode/{internal/supervisor,statefulset}/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/rsm$
            - github.com/quorate/quorate/lease$
            - github.com/quorate/quorate/lease/kv$
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/raftnode$
            - github.com/quorate/quorate/raftnode/internal/enroll/fsm$
            - github.com/quorate/quorate/raftnode/internal/env$
            - github.com/quorate/quorate/raftnode/internal/supervisor$
          deny: *upwards
        etcd:
          list-mode: lax
          files: ["${base-path}/raftnode/{etcdapi,internal/front}/**", "!$test"]
          allow:
            - github.com/quorate/quorate/internal/
            - github.com/quorate/quorate/lease
            - github.com/quorate/quorate/membership$
            - github.com/quorate/quorate/membership/membersvc$
            - github.com/quorate/quorate/raftnode$
            - github.com/quorate/quorate/raftnode/internal/front$
            - github.com/quorate/quorate/storage$
            - github.com/quorate/quorate/transport$
            - github.com/quorate/quorate/transport/auth$
          deny: *upwards
        examples:
          list-mode: lax
          files: ["${base-path}/examples/**", "!$test"]
          allow:
            - github.com/quorate/quorate/transport/auth$
          deny:
            - pkg: github.com/quorate/quorate/internal/
              desc: &public an example uses only what a user's program would
            - pkg: github.com/quorate/quorate/storage
              desc: *public
            - pkg: github.com/quorate/quorate/transport
              desc: *public

        # A dependency is kept out of a package by keeping it out of every
        # layer below that package too.
        no-grpc-or-raft:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "${base-path}/lease/**"
            - "${base-path}/membership/**"
            - "!${base-path}/internal/{logmeta,wire/rpc}/**"
            - "!$test"
          deny:
            - pkg: github.com/quorate/quorate/internal/logmeta
              desc: &light the services link neither gRPC nor Raft
            - pkg: github.com/quorate/quorate/internal/wire/rpc
              desc: *light
            - pkg: go.etcd.io/raft
              desc: *light
            - pkg: google.golang.org/grpc
              desc: *light
        no-pebble:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "${base-path}/lease/**"
            - "${base-path}/membership/**"
            - "${base-path}/raftnode/client/**"
            - "${base-path}/transport/**"
            - "!$test"
          deny:
            - pkg: github.com/cockroachdb/pebble
              desc: neither the services nor the client link pebble
        no-kubernetes:
          list-mode: lax
          files: ["$all", "!${base-path}/raftnode/statefulset/**", "!$test"]
          deny:
            - pkg: k8s.io/
              desc: only raftnode/statefulset imports Kubernetes
        no-etcd-api:
          list-mode: lax
          files: ["$all", "!${base-path}/raftnode/etcdapi/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - pkg: go.etcd.io/etcd/
              desc: only raftnode/etcdapi imports etcd's API
        no-prometheus:
          list-mode: lax
          files: ["$all", "!${base-path}/raftnode/admin/**", "!$test"]
          deny:
            - pkg: github.com/prometheus/
              desc: only raftnode/admin imports Prometheus

  exclusions:
    generated: strict
    presets:
      - std-error-handling # Close, Flush, Remove and printing.
    rules:
      # Tests choose their own files, modes, commands and seeds.
      - path: _test\.go$
        linters: [gosec]
        text: "^G(101|122|204|30[1-6]|404|602|70[2-6]):"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

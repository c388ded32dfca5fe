version: v2
plugins:
  - local: [../../.ci/tool, protoc-gen-go]
    out: .
    opt: module=github.com/quorate/quorate/internal/wire
  - local: [../../.ci/tool, protoc-gen-go-grpc]
    out: .
    opt: module=github.com/quorate/quorate/internal/wire

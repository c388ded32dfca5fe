# From the top of the repository:
#   docker build -f examples/kubernetes/Dockerfile -t quorate:local .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /quorate ./raftnode/cmd/quorate

FROM scratch
COPY --from=build /quorate /usr/local/bin/quorate
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["quorate"]

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.PHONY: build demo test golden fuzz bench lint e2e dist

# test/tools.sh installs the pinned linters, moto and Kubernetes on first use.
with_tools = tools=$$(test/tools.sh); export PATH=$$tools:$$PATH;
FUZZTIME ?= 30s

# Without cgo, the agent runs on a node whatever C library that has.
build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/holdfast ./cmd/holdfast-agent

demo: build
	go build -o bin/ filippo.io/age/cmd/age
	PATH="$(CURDIR)/bin:$$PATH" test/demo.sh

# -count=1, because Go's test cache cannot see into the binary that the tests build.
test:
	go test -count=1 -timeout=30m ./...

golden:
	go test -count=1 ./test/cli -run '^TestGolden$$' -refresh

fuzz:
	for package in tokens keyring internal/sealed; do \
		go test ./credentials/$$package -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZTIME) -fuzzminimizetime 20x; \
	done

bench:
	go test ./test/bench -run '^$$' -bench . -skip NodeInstall -benchtime 21x -timeout=30m
	go test ./test/bench -run '^$$' -bench NodeInstall -benchtime 3x

lint:
	$(with_tools) .ci/lint

e2e:
	$(with_tools) test/e2e/rig/image.sh; go test -tags e2e -count=1 -vet=off -timeout=40m ./test/e2e/...

dist:
	.ci/dist

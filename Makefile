SHELL := bash

PACKAGES ?= ./...
# The slowest packages start first. Those that mostly wait run beside test/e2e, which needs more than a core.
# test/drill and test/changing stay apart: their tables grow for as long as they run, so each would slow the other without end.
SLOWEST := ./test/e2e ./internal/intake/kafka ./test/alerts ./test/overload ./test/access ./repository/mysql/oldtable \
	./test/drill ./test/pods ./test/erasure ./test/oldtables ./test/console ./test/changing
TEST_PACKAGES := $(if $(filter ./...,$(PACKAGES)),$(SLOWEST)) $(PACKAGES)
SEED ?= 0
FAULTS ?= 200
BENCH ?= Spark|Latency
FRESH := CROSSFADE_TEST_MARIADB=none CROSSFADE_TEST_MYSQL57=none CROSSFADE_TEST_MYSQL= CROSSFADE_TEST_CASSANDRA= CROSSFADE_TEST_KAFKA=
NO_SERVERS := $(foreach name,MYSQL MYSQL57 MARIADB CASSANDRA KAFKA REQUIRE,CROSSFADE_TEST_$(name)=)
TEST_BIN := $(CURDIR)/bin/race
# Without atexit_sleep_ms, the race detector adds a second to each process.
TEST_ENV := CROSSFADE_TEST_REQUIRE=1 CROSSFADE_TEST_BIN='$(TEST_BIN)' CROSSFADE_SERVERS_QUICK=1 GORACE=atexit_sleep_ms=0
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/crossfade
LINT_VERSION := v2.15.0
LINT_DIR := $(CACHE)/golangci-lint-$(LINT_VERSION)
GOLANGCI_LINT ?= $(LINT_DIR)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM_DIR := $(CACHE)/nfpm-$(NFPM_VERSION)

.PHONY: help build release test check lint demo drill bench bench-cluster

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/tracker, bin/migrator and bin/verifier
	go build -buildvcs=auto -o bin/ ./cmd/...

release: $(NFPM_DIR)/nfpm ## Build HEAD into dist/: archives and .deb packages for PLATFORMS, with checksums
	NFPM=$< dev/release.sh $(PLATFORMS)

$(NFPM_DIR)/nfpm:
	GOBIN=$(NFPM_DIR) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# Sites under traffic take CPU for as long as they run, so more than two packages at a time would only slow each other.
# The tests share one build of the commands.
test: export CGO_ENABLED = 1
test: ## Run all tests with the race detector on real servers: fresh ones, or those that CROSSFADE_TEST_* name
	@. dev/tools.sh && need_all
	go build -race -buildvcs=false -ldflags=-w -o '$(TEST_BIN)/' ./cmd/...
	$(TEST_ENV) dev/servers.sh run go test -race -vet=off -count=1 -p 2 -timeout 30m $(TESTFLAGS) $(TEST_PACKAGES)

check: lint ## Run the linters, and the tests that need no server and no browser
	$(NO_SERVERS) go test -vet=off $(TESTFLAGS) ./cache/... ./events/... ./internal/... ./repository/...

lint: $(GOLANGCI_LINT) ## Run the linters
	$(GOLANGCI_LINT) run --allow-parallel-runners $(PACKAGES)

$(LINT_DIR)/golangci-lint:
	GOBIN=$(LINT_DIR) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

demo: ## Show a whole migration on fresh MySQL, Cassandra and Kafka servers
	@. dev/tools.sh && need go micromamba java17 mvn
	@$(FRESH) dev/servers.sh run bash -ec '\
		for server in mysql1 mysql2; do dev/servers.sh sql $$server -e "CREATE DATABASE crossfade_demo"; done; \
		go run ./cmd/tracker demo --config dev/demo.yaml'

drill: ## Inject FAULTS faults into a migration on private servers; SEED repeats a run, and ONLY picks kinds
	@. dev/tools.sh && need go micromamba java17 mvn
	go test -C test/drill -run TestDrill -timeout 0 -full -seed $(SEED) -faults $(FAULTS) -only '$(ONLY)'

bench: ## Run the benchmarks that BENCH matches on fresh servers
	@. dev/tools.sh && need go micromamba java17 mvn
	$(FRESH) CROSSFADE_SERVERS_BENCH=1 dev/servers.sh run go test ./bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0 $(BENCHFLAGS)

bench-cluster: ## Run the benchmarks for three Cassandra nodes
	CROSSFADE_SERVERS_NODES=3 $(MAKE) bench BENCH=Cluster

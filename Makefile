# Every target takes PG_CONFIG=/path/to/pg_config or PG_MAJOR=15. scripts/with-postgres says what is used otherwise.
export PG_CONFIG PG_MAJOR
RUN := scripts/with-postgres
FUZZ ?= --queries 100000
BENCH ?=

MAJOR = $(shell PG_CONFIG='$(PG_CONFIG)' PG_MAJOR='$(PG_MAJOR)' $(RUN) printenv PG_MAJOR)
FLAGS = --locked --no-default-features --features pg_cascades/pg$(or $(MAJOR),$(error No usable PostgreSQL))
LIBRARY = $(abspath $(or $(CARGO_TARGET_DIR),target))/release/libpg_cascades.$(if $(filter Darwin,$(shell uname)),dylib,so)

.PHONY: all build demo test server-test fuzz endure bench lint install uninstall package

all: build

build:
	$(RUN) cargo build $(FLAGS) --release

demo:
	$(RUN) cargo run --locked --package pg_test --bin demo

test:
	$(RUN) cargo test $(FLAGS) --workspace --no-fail-fast

server-test:
	$(RUN) cargo test --locked --package pg_test --no-fail-fast

fuzz:
	$(RUN) cargo run --locked --profile quick --package pg_test --bin fuzz -- $(FUZZ)

endure:
	$(RUN) cargo run --locked --package pg_test --bin endure -- $(ENDURE)

bench: build
	PG_TEST_LIBRARY='$(LIBRARY)' $(RUN) cargo run --locked --release --package bench -- $(BENCH)

lint:
	cargo fmt --all --check
	$(RUN) cargo clippy $(FLAGS) --workspace --all-targets -- -D warnings
	shellcheck scripts/* .ci/run

install: build
	$(RUN) scripts/install '$(LIBRARY)'

uninstall:
	$(RUN) scripts/install --remove

package: build
	$(RUN) scripts/package '$(LIBRARY)'

# Every target takes PG_CONFIG=/path/to/pg_config. Without it, scripts/with-postgres finds or fetches PostgreSQL 18.
export PG_CONFIG
RUN := scripts/with-postgres
FUZZ ?= --queries 100000

.PHONY: build demo test fuzz lint install uninstall

build:
	$(RUN) cargo build --locked --release

demo:
	$(RUN) cargo run --locked --package pg_test --bin demo

test:
	$(RUN) cargo test --locked --workspace --no-fail-fast

fuzz:
	$(RUN) cargo run --locked --package pg_test --bin fuzz -- $(FUZZ)

lint:
	cargo fmt --all --check
	$(RUN) cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck scripts/* .ci/run

install: build
	$(RUN) scripts/install

uninstall:
	$(RUN) scripts/install --remove

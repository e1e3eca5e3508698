.PHONY: stage setup lint test demo bench upstream-tests accuracy test-libvirt bench-agent

# target/stage for this machine, and target/lab/ARCH for the lab.
stage:
	scripts/stage

setup:
	scripts/setup

lint:
	scripts/setup rustfmt clippy
	scripts/lint

test: setup
	scripts/stage
	scripts/test

demo bench accuracy: setup
	scripts/stage
	cargo run --release -p vpapi-tests --bin $@

# PAPI's own tests on both libraries, here and in the lab. It takes hours.
upstream-tests: setup
	cargo run -p vpapi-tests --bin upstream

test-libvirt: setup
	cargo test -p vpapi-tests --test operators -- --ignored libvirt

bench-agent: setup
	cargo run --release -p vpapi-tests --bin bench_agent

.PHONY: stage setup lint test demo bench upstream-tests accuracy test-slow bench-agent bench-sampling bench-report
.PHONY: reference test-pools test-findings record-release install deb rpm tarball

PREFIX = /usr/local

# target/stage for this machine, and target/lab/ARCH for the lab.
stage:
	scripts/stage

setup:
	scripts/setup

lint:
	scripts/setup rustfmt clippy
	scripts/lint

# If the lab cannot be prepared, the tests that need it try again and say why.
test: setup
	cargo test --workspace --no-run
	"$${CARGO_TARGET_DIR:-target}"/debug/prepare_lab & scripts/stage && wait
	scripts/test

# The pages in docs/generated.
reference:
	VPAPI_WRITE_REFERENCE=1 cargo test --workspace --test reference

demo:
	scripts/demo

bench accuracy: setup
	scripts/stage
	cargo run -p vpapi-tests --bin $@

# PAPI's own tests on both libraries, here and in the lab. It takes hours.
upstream-tests: setup
	cargo run -p vpapi-tests --bin upstream

bench-agent: setup
	cargo run --release -p vpapi-tests --bin bench_agent

bench-sampling: setup
	cargo run --release -p vpapi-tests --bin bench_sampling

bench-report: setup
	cargo run -p vpapi-tests --bin bench_report

# What later commits must stay compatible with, from the one in tests/released/commits.
record-release: setup
	cargo run -p vpapi-tests --bin record_release

# The tests that are too slow for every change. Slurm's pins its nodes to CPUs, so it runs alone.
test-slow:
	scripts/setup --slow
	scripts/stage
	scripts/test -- --ignored --skip under_slurm --skip fifty_thousand
	scripts/test --test tenants -- --ignored under_slurm

# 100,000 brokered readings in pools of threads.
test-pools: setup
	scripts/test --test counting -- --ignored --nocapture fifty_thousand

# The findings and the ledger on real programs. It needs root and an idle machine.
test-findings:
	scripts/setup --findings
	scripts/stage native
	for check in situations equal sums cost profiles profile_cost probe ab; do tests/situations/run $$check || exit; done

# Under sudo it installs what `make stage` built, and builds nothing.
install:
	[ -n "$$SUDO_USER" ] || scripts/stage native
	packaging/install guest target/stage "$(PREFIX:~/%=$(HOME)/%)" "$(DESTDIR)"
	packaging/install host target/stage "$(PREFIX:~/%=$(HOME)/%)" "$(DESTDIR)"

# Into target/dist, for ARCH=amd64 or arm64. The default is this machine's.
deb rpm tarball:
	packaging/$@ $(ARCH)

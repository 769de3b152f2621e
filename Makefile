export PATH := $(CURDIR)/.tools/bin:$(PATH)

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# What only the longer tests need. Go builds the controllers.
LONG_TOOLS := tofu metallb-controller kustomize-controller capi-controller

.PHONY: demo install test test-long bench simulate soak lint audit dist image check-dist check-install tools demo-tools

## Rehearse moving three control planes to an unconnected network.
demo: demo-tools
	cargo run --locked --quiet -- rehearse --scenario three-nodes

## Put reip into ~/.cargo/bin.
install: demo-tools
	cargo install --locked --path .

## Run the tests. Without cargo-nextest, that includes those of test-long and takes much longer.
test: tools
	@if command -v cargo-nextest >/dev/null; then cargo nextest run --locked; \
	else scripts/tools $(LONG_TOOLS) && cargo test --locked -- --test-threads=4; fi

## Run the longer variants, which .config/nextest.toml leaves out of `make test`.
test-long: tools
	@scripts/tools cargo-nextest $(LONG_TOOLS)
	cargo nextest run --locked --ignore-default-filter -E 'not default()'

## Measure the strategies against a talosctl script, and the rest of docs/contributing/benchmarks.md.
bench: tools
	cargo bench --locked

## Run the real commands through 10,000 random histories in memory. SEEDS takes a range, or one seed.
simulate: demo-tools
	REIP_SIM_SEEDS=$(or $(SEEDS),0..10000) scripts/simulate

## Rehearse 100 times under seeded random faults. SOAK takes flags, such as `--seed 101 --runs 20`.
soak: tools
	rm -rf target/soak
	cargo run --locked --quiet --release -- lab soak --keep target/soak $(SOAK)

lint: demo-tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings

## Check the dependencies against RustSec's advisories, which this downloads, and deny.toml.
audit:
	@scripts/tools cargo-deny
	cargo-deny --locked check

## Build the archives for Linux and macOS into target/dist. TARGETS takes some of Rust's names for them.
dist:
	@scripts/tools protoc cargo-zigbuild
	scripts/dist $(TARGETS)

## Build the image in which `reip rehearse` runs where there is no lab. Needs podman.
image: OWN = target/dist/reip-$(VERSION)-linux-$(shell uname -m)
image:
	test -d $(OWN) || $(MAKE) dist TARGETS=$(shell uname -m)-unknown-linux-musl
	podman build --network host --tag reip:$(VERSION) $(OWN)

## Move a lab cluster with both Linux binaries of `make dist`, and rehearse in the image. Needs qemu-user-static.
check-dist: demo-tools image
	scripts/check-dist

## Install from a git URL and from a package archive, and rehearse with each. INSTALL takes flags.
check-install: demo-tools
	scripts/check-install $(INSTALL)

## Fetch what the build, the lab and the tests need into .tools/bin.
tools: demo-tools
	@scripts/tools talosctl nft kube-apiserver kube-controller-manager kubectl sops

demo-tools:
	@scripts/tools protoc etcd etcdctl

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test bench soak lint tools demo-tools

## Rehearse moving three control planes to an unconnected network.
demo: demo-tools
	cargo run --locked --quiet -- rehearse --scenario three-nodes

## Run every test. Lab tests mostly wait, so more of them run at once than there are cores.
test: tools
	cargo test --locked -- --test-threads=4

## Measure the strategies against a talosctl script, and the rest of docs/benchmarks.md.
bench: tools
	cargo bench --locked

## Rehearse 100 times under seeded random faults. SOAK takes flags, such as `--seed 101 --runs 20`.
soak: tools
	rm -rf target/soak
	cargo run --locked --quiet --release -- lab soak --keep target/soak $(SOAK)

lint: demo-tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings

## Fetch what the build, the lab and the tests need into .tools/bin.
tools: demo-tools
	@scripts/tools talosctl nft kube-apiserver kube-controller-manager kubectl

demo-tools:
	@scripts/tools protoc etcd etcdctl
